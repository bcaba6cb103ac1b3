import subprocess
import sys
from pathlib import Path

import pytest

from audition.base.errors import RefusedError
from audition.base.home import Home
from audition.runtime.launchers.local import LocalLauncher
from audition.storage import FolderStore
from audition.submission import parse_submission
from audition.submission.formatter import PRESETS
from audition.training import reading
from audition.training.data.first_pass import survey
from audition.training.output import refuse_occupied
from audition.training.reading import read_finetune
from audition.training.settings import Finetune

LEAST = {"base_model": "owner/model", "dataset": "owner/chats"}
EXAMPLES = Path(__file__).parents[2] / "examples"


def refusal(**fields):
    with pytest.raises(RefusedError) as raised:
        read_finetune({**LEAST, **fields})
    return raised.value


def test_a_file_is_read_as_typed_with_paths_from_its_own_folder(tmp_path):
    (tmp_path / "chats.jsonl").touch()
    text = (
        "base_model: https://huggingface.co/owner/model/tree/1.10\ndataset: chats.jsonl\n"
        "output_dir: out/\nobjective: DPO\nload_in_bits: 8\nmax_steps:\n"
        "lora:\n\ttarget_modules: q_proj, v_proj\noptimizer:\n\tlearning_rate: 1e-4\nsubmit: true\n"
    )
    (path := tmp_path / "tune.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    found = read_finetune(path)
    assert (found.base_model, found.revision, found.objective) == ("owner/model", "1.10", "dpo")
    assert (found.dataset, found.output_dir) == (f"{tmp_path}/chats.jsonl", f"{tmp_path}/out")
    assert (found.load_in_bits, found.max_steps, found.submit) == (8, None, {})
    assert found.lora.target_modules == ["q_proj", "v_proj"]
    assert found.optimizer.learning_rate == 1e-4
    assert read_finetune(found) == Finetune.model_validate_json(found.model_dump_json()) == found


@pytest.mark.parametrize("typed", ["none", "None", None, ""])
def test_no_bits_may_be_spelt_out(typed):
    assert read_finetune({**LEAST, "load_in_bits": typed}).load_in_bits is None


def test_every_problem_is_reported_at_once_with_the_nearest_name():
    error = refusal(
        dataset="data/absent.jsonl",
        load_in_bits=16,
        nodes=True,
        max_step=3,
        learning_rate=0.1,
        submit={"quantisation": "w4"},
    )
    assert len(error.problems) == 6
    assert error.problems[0].code == "dataset_not_found"
    for name in ("max_steps", "optimizer.learning_rate", "quantization"):
        assert f"Did you mean `{name}`?" in error.fix


def test_a_token_is_refused_and_not_repeated():
    assert "secret" not in str(refusal(hub_token_block="hf_secret"))


@pytest.mark.parametrize(
    ("objective", "submit", "repo", "formatter"),
    [
        ("sft", {"quantization": "w4"}, "model_repo", "formatter"),
        ("reward", {"model_repo": "o/chat"}, "reward_repo", "reward_formatter"),
    ],
)
def test_the_result_is_submitted_with_its_own_formatter(objective, submit, repo, formatter):
    fields = {"objective": objective, "formatter": "chatml"}
    finetune = read_finetune({**LEAST, **fields, "submit": submit})
    submission = dict(parse_submission(finetune.submission_fields("/out")).submission)
    assert submission.items() >= {**submit, repo: "/out", formatter: PRESETS["chatml"]}.items()
    assert "another" in refusal(**fields, submit={**submit, formatter: "vicuna"}).message
    assert f"submit.{repo}" in refusal(**fields, submit={**submit, repo: "o/m"}).message


def test_a_formatter_that_is_given_only_under_submit_is_trained_in():
    finetune = read_finetune({**LEAST, "submit": {"formatter": "chatml"}})
    assert finetune.chosen_formatter("tokenizer") == PRESETS["chatml"]
    assert read_finetune({**LEAST, "submit": True}).chosen_formatter("tokenizer") == "tokenizer"


def test_a_reward_model_cannot_be_submitted_alone():
    assert "`model_repo` is required" in refusal(objective="reward", submit={}).message


def test_only_a_new_or_empty_folder_is_an_output(tmp_path):
    def code(place):
        try:
            refuse_occupied(read_finetune({**LEAST, "output_dir": place}), FolderStore(tmp_path))
        except RefusedError as error:
            return error.code
        return None

    (tmp_path / "empty").mkdir()
    (tmp_path / "file").touch()
    assert code(tmp_path / "empty") is code(tmp_path / "new" / "deeper") is code(None) is None
    assert code(tmp_path) == code(tmp_path / "file") == "output_exists"
    assert code(tmp_path / "file" / "within") == code("s3://other/model") == "output_unwritable"


def test_without_the_extra_the_message_says_how_to_get_it(monkeypatch):
    reading.refuse_without_extra()
    monkeypatch.setitem(sys.modules, "trl", None)
    with pytest.raises(RefusedError, match=r"installed: trl\..*\.\[finetune\]"):
        reading.refuse_without_extra()


def test_what_a_flow_imports_brings_in_no_training_library():
    modules = (
        "audition.training.reading",
        "audition.training.spec",
        "audition.training.reports",
        "audition.training.base_model",
        "audition.training.data.preparing",
        "audition.training.output",
    )
    imports = "; ".join(f"import {name}" for name in modules)
    code = f"import sys; {imports}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "transformers", "pyarrow", "boto3", "prefect"} & set(loaded)


@pytest.mark.parametrize("name", ["finetune.yaml", "finetune-reward.yaml"])
def test_the_examples_are_sound_and_run_on_one_gpu(name, tmp_path, monkeypatch):
    finetune = read_finetune(EXAMPLES / name)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    LocalLauncher(Home(tmp_path), tmp_path).refuse(finetune)
    found = survey({name: Path(finetune.dataset)}, finetune)
    assert found.held_out
    assert not list(found.notes())
