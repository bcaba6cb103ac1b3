"""One rank, in this process."""

import json
from subprocess import CalledProcessError

import peft
import pytest
import torch
import transformers
from datasets import Dataset
from safetensors.torch import load_file

from audition.base.errors import AuditionError
from audition.checkpoint.reading.source import HubAccess
from audition.prompting.chat import ChatRequest
from audition.prompting.rendering import Renderer
from audition.prompting.vocabulary import Vocabulary
from audition.serving.loading import load_model
from audition.serving.reward import RewardModel
from audition.storage import FolderStore
from audition.storage.folder import folder_of
from audition.storage.manifest import verify
from audition.submission.formatter import PRESETS
from audition.training.job import merging, step_callback
from audition.training.job.failures import explained
from audition.training.job.measuring import measure
from audition.training.job.ranks import Ranks
from audition.training.job.trainers import build_trainer
from audition.training.reports import Reports
from tests.support.models import checked, edit_json, load, logits, save, tiny
from tests.training.jobs import dialogues, pairs, run_here, specified


class Killed(BaseException):
    pass


def weights(folder):
    return {k: v for path in folder.glob("*.safetensors") for k, v in load_file(path).items()}


def same(first, second):
    return first.keys() == second.keys() and all(first[k].equal(second[k]) for k in first)


@pytest.mark.parametrize("bits", [None, 8, 4])
def test_sft_learns_and_is_merged_into_the_unquantized_base(tmp_path, llama, bits):
    out = tmp_path / "new" / "model"
    fields = {"load_in_bits": bits, "max_steps": 8, "max_shard_gb": 150e-6, "output_dir": out}
    spec = specified(tmp_path, llama, dialogues(40), **fields)
    result = run_here(spec, tmp_path / "node")
    assert result.after.loss < result.before.loss - 0.5
    assert [point.step for point in result.curve] == list(range(1, 9))

    adapted = peft.PeftModel.from_pretrained(load(llama), tmp_path / "node" / "adapter")
    assert torch.allclose(logits(load(out)), logits(adapted), atol=1e-4)
    assert not torch.allclose(logits(load(out)), logits(load(llama)), atol=0.1)
    shards = sorted(out.glob("*.safetensors"))
    assert len(shards) == result.shards > 2
    assert max(path.stat().st_size for path in shards) <= 150_000
    assert checked(out).problems == []
    verify(out)
    assert [path.name for path in out.parent.iterdir()] == ["model"]


def test_a_result_is_served_and_tuned_further_in_the_format_that_it_was_trained_in(tmp_path, llama):
    spec = specified(tmp_path, llama, dialogues(9), max_steps=1, formatter="vicuna")
    out = folder_of(run_here(spec, tmp_path / "node").output_uri)
    assert checked(out).submission.formatter == PRESETS["vicuna"]
    assert checked(out, formatter="tokenizer").submission.formatter == "tokenizer"
    assert specified(tmp_path, out, dialogues(9)).formatter == PRESETS["vicuna"]
    assert specified(tmp_path, llama, dialogues(9)).formatter == "tokenizer"


def test_a_mixture_of_experts_is_tuned_in_its_attention(tmp_path):
    base = save(tiny("mixtral", num_local_experts=2), tmp_path / "base")
    spec = specified(tmp_path, base, dialogues(9), max_steps=2)
    merged = load(folder_of(run_here(spec, tmp_path / "node").output_uri)).state_dict()
    changed = [name for name, old in load(base).state_dict().items() if not old.equal(merged[name])]
    assert {name.split(".")[3] for name in changed} == {"self_attn"}


def test_layers_that_take_no_adapter_are_refused_with_the_reason(tmp_path):
    spec = specified(tmp_path, save(tiny("mamba"), tmp_path / "base"), dialogues(9))
    with pytest.raises(AuditionError, match=r"base_unsupported.*out_proj.*lora\.target_modules"):
        run_here(spec, tmp_path / "node")


def trainer_for(spec, base, folder):
    examples = Dataset.from_file(str(folder_of(spec.data.uri) / "train.arrow"))
    return build_trainer(spec, Ranks.join(), base, examples, folder / "rank"), examples


@pytest.mark.parametrize(("bits", "kind"), [(8, "Linear8bitLt"), (4, "Linear4bit")])
def test_gradients_pass_through_a_quantized_base_also_after_measuring(tmp_path, llama, bits, kind):
    spec = specified(tmp_path, llama, dialogues(4), load_in_bits=bits, lora={"dropout": 0})
    trainer, examples = trainer_for(spec, llama, tmp_path)
    layer = trainer.model.get_base_model().model.layers[0].mlp.up_proj
    assert type(layer.base_layer).__name__ == kind

    def gradient():
        batch = trainer._prepare_inputs(trainer.data_collator(list(examples)))
        loss = trainer.model.train()(**batch).loss
        return torch.autograd.grad(loss, layer.lora_B.default.weight)[0]

    first = gradient()
    measure(trainer.model, examples, spec.finetune, Ranks.join())
    assert first.any()
    assert torch.allclose(gradient(), first)


def test_the_end_of_a_turn_is_learnt_when_it_is_the_padding_too(tmp_path):
    base = save(tiny(pad_token_id=None), tmp_path / "base")
    edit_json(base / "tokenizer_config.json", "pad_token", eos_token="<|im_end|>")
    spec = specified(tmp_path, base, dialogues(20), formatter="tokenizer")
    trainer, examples = trainer_for(spec, base, tmp_path)
    end = trainer.processing_class.convert_tokens_to_ids("<|im_end|>")
    batch = trainer.data_collator(list(examples))
    padding = batch["attention_mask"] == 0
    assert set(batch["input_ids"][padding].tolist()) == {end}
    assert set(batch["labels"][padding].tolist()) == {-100}
    assert set((batch["labels"] == end).sum(1).tolist()) == {2}


def test_dpo_raises_the_held_out_margin(tmp_path, llama):
    optimizer = {"learning_rate": 0.01, "gradient_checkpointing": True}
    spec = specified(tmp_path, llama, pairs(40), objective="dpo", max_steps=8, optimizer=optimizer)
    result = run_here(spec, tmp_path / "node")
    assert result.before.loss == pytest.approx(0.6931, abs=1e-3)
    assert result.after.loss < 0.5
    assert result.after.margin > result.before.margin + 5
    assert checked(folder_of(result.output_uri)).problems == []


@pytest.mark.parametrize(
    ("kind", "labels", "bits"), [("gpt2", None, None), ("llama", None, 8), ("bert", 1, None)]
)
def test_a_reward_model_ranks_as_it_was_taught_once_served(tmp_path, llama, kind, labels, bits):
    padding = {"pad_token_id": None} if kind == "gpt2" else {}
    base = save(tiny(kind, labels=labels, **padding), tmp_path / "base")
    fields = {"objective": "reward", "max_steps": 40, "load_in_bits": bits}
    result = run_here(specified(tmp_path, base, pairs(100), **fields), tmp_path / "node")
    assert result.after.accuracy > 0.8
    assert result.after.loss < result.before.loss

    out = folder_of(result.output_uri)
    found = checked(llama, reward_repo=str(out))
    assert (found.problems, found.submission.reward_formatter) == ([], "tokenizer")
    assert load(out, transformers.AutoModelForSequenceClassification).config.num_labels == 1
    renderer = Renderer.of("tokenizer", Vocabulary.load(out).chat_template)
    served = RewardModel(load_model(out, "reward"), Vocabulary.load(out), renderer)
    right = 0
    for row in list(pairs(120))[100:]:
        request = ChatRequest().followed_by("User", row["prompt"])
        chosen, rejected = served.score(request, [row["chosen"], row["rejected"]])
        right += chosen > rejected
    assert right > 16


def test_a_pinned_private_base_in_a_pickle_is_used_without_its_code(tmp_path, hub, monkeypatch):
    base = save(tiny(), tmp_path / "base")
    torch.save(load_file(base / "model.safetensors"), base / "pytorch_model.bin")
    (base / "model.safetensors").unlink()
    (base / "own.py").write_text("raise SystemExit('The repo ran.')")
    edit_json(base / "config.json", auto_map={"AutoModelForCausalLM": "own.Model"})
    token = "hf_" + "t" * 30
    commit = hub.publish("tuner/private", base, token=token)
    access = HubAccess(hub.url, token)
    spec = specified(tmp_path, "tuner/private", dialogues(9), access=access, max_steps=1)
    assert token not in spec.model_dump_json()
    hub.publish("tuner/private", save(tiny(seed=1), tmp_path / "later"))

    monkeypatch.setenv("HF_TOKEN", token)
    out = folder_of(run_here(spec, tmp_path / "node").output_uri)
    assert load(out).lm_head.weight.equal(tiny().lm_head.weight)
    assert "auto_map" not in json.loads((out / "config.json").read_text())
    assert commit in (out / "manifest.json").read_text()
    assert {path.suffix for path in out.iterdir()} == {".json", ".jinja", ".safetensors"}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory, llama):
    folder = tmp_path_factory.mktemp("undisturbed")
    spec = seven_steps(folder, llama)
    return run_here(spec, folder / "node"), weights(folder / "out")


def seven_steps(folder, llama):
    """More than two passes over the data, with dropout."""
    fields = {"max_steps": 7, "checkpoint_steps": 2, "max_shard_gb": 150e-6}
    return specified(folder, llama, dialogues(15), output_dir=folder / "out", **fields)


def interrupt(monkeypatch, spec, scratch, owner, name, when):
    real = getattr(owner, name)

    def dying(*arguments, **options):
        if when(*arguments):
            raise Killed
        return real(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, dying)
        with pytest.raises(Killed):
            run_here(spec, scratch)


@pytest.mark.parametrize(("damaged", "resumed_from"), [(False, 4), (True, 2)])
def test_a_resumed_run_ends_as_an_undisturbed_one_does(
    tmp_path, llama, monkeypatch, undisturbed, damaged, resumed_from
):
    def saving_step_six(store, prefix, file):
        return prefix.endswith("checkpoints/6") and file.name == "optimizer.pt"

    spec = seven_steps(tmp_path, llama)
    interrupt(monkeypatch, spec, tmp_path / "first", FolderStore, "put", saving_step_six)
    if damaged:
        path = folder_of(spec.work_uri) / "checkpoints" / "4" / "adapter_model.safetensors"
        path.write_bytes(path.read_bytes()[:-4] + b"oops")
    at_fives = spec.finetune.model_copy(update={"checkpoint_steps": 5})
    result = run_here(spec.model_copy(update={"finetune": at_fives}), tmp_path / "second")
    expected, expected_weights = undisturbed
    assert result.resumed_from == resumed_from
    assert (result.before, result.after, result.curve) == (
        expected.before,
        expected.after,
        expected.curve,
    )
    assert same(weights(tmp_path / "out"), expected_weights)
    kept = {path.name for path in (folder_of(spec.work_uri) / "checkpoints").iterdir()}
    assert kept - {"6"} == {"5", "7", "steps.json"}  # The kill has left part of the sixth.


def test_dying_in_the_merge_leaves_no_output_and_costs_no_step(
    tmp_path, llama, monkeypatch, undisturbed
):
    def second_shard(shard, *_):
        assert not (tmp_path / "out").exists()
        return shard.name.startswith("model-00002")

    spec = seven_steps(tmp_path, llama)
    interrupt(monkeypatch, spec, tmp_path / "node", merging, "write_shard", second_shard)
    assert not (tmp_path / "out").exists()
    monkeypatch.setattr(
        step_callback.StepCallback, "on_step_begin", lambda *_, **__: pytest.fail("A step")
    )
    assert run_here(spec, tmp_path / "node").resumed_from == 7
    assert same(weights(tmp_path / "out"), undisturbed[1])

    (folder_of(spec.work_uri) / "result.json").unlink()
    assert run_here(spec, tmp_path / "node").after == undisturbed[0].after


def test_a_folder_filled_meanwhile_is_kept_and_so_is_the_training(tmp_path, llama):
    spec = specified(tmp_path, llama, dialogues(9), max_steps=2, output_dir=tmp_path / "out")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "notes.txt").write_text("Mine.")
    with pytest.raises(AuditionError, match="output_exists"):
        run_here(spec, tmp_path / "node")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["notes.txt"]
    (tmp_path / "out" / "notes.txt").unlink()
    assert run_here(spec, tmp_path / "node").resumed_from == 2


def test_a_run_that_diverges_says_so_and_publishes_nothing(tmp_path, llama):
    spec = specified(tmp_path, llama, dialogues(9), max_steps=4)
    overflowing = spec.finetune.lora.model_copy(update={"alpha": 1e38})
    finetune = spec.finetune.model_copy(update={"lora": overflowing})
    spec = spec.model_copy(update={"finetune": finetune})
    with pytest.raises(AuditionError, match="training_diverged"):
        run_here(spec, tmp_path / "node")
    assert not folder_of(spec.output_uri).exists()
    assert Reports.of(spec).result() is None


def test_a_base_that_has_changed_is_not_trained_on(tmp_path):
    base = save(tiny(), tmp_path / "base")
    spec = specified(tmp_path, base, dialogues(9))
    save(tiny(seed=1), base)
    with pytest.raises(AuditionError, match="source_changed"):
        run_here(spec, tmp_path / "node")


@pytest.mark.parametrize(
    ("error", "code", "kind"),
    [
        (torch.OutOfMemoryError("Tried to allocate 2 GiB"), "training_out_of_memory", "permanent"),
        (RuntimeError("[tcp/pair.cc] Connection closed by peer"), "rank_lost", "transient"),
        (torch.distributed.DistBackendError("Timed out"), "rank_lost", "transient"),
        (ModuleNotFoundError("No module named 'trl'"), "extra_missing", "permanent"),
        (RuntimeError("Failed to find C compiler."), "compiler_missing", "platform"),
        (CalledProcessError(1, ["gcc", "/tmp/x/cuda_utils.c"]), "compiler_missing", "platform"),
        (KeyError("x"), "internal_error", "permanent"),
    ],
)
def test_only_what_a_retry_can_cure_is_transient(error, code, kind):
    assert (explained(error).code, explained(error).kind) == (code, kind)
