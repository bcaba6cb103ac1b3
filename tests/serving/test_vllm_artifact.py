import pytest

from audition.base.errors import PermanentError
from audition.records import Placement
from audition.serving.vllm import command
from audition.serving.vllm_artifact import VllmArtifact
from tests.support.artifacts import service_spec, with_only_the_head
from tests.support.models import edit_json, save, tiny

PLACEMENT = Placement(
    gpu_class="a", gpu_count=1, bytes_per_gpu=1, engine_share=0.9, cached_candidates=200
)


def flags(folder, **fields):
    spec = service_spec(engine="vllm", placement=PLACEMENT, **fields)
    return command(spec, VllmArtifact.read(folder), 8000)


def test_vllm_is_told_the_causal_class_and_the_context_whatever_the_config_names(tmp_path):
    edit_json(save(tiny("gpt2"), tmp_path) / "config.json", architectures=["GPT2Model"])
    changes = '{"architectures": ["GPT2LMHeadModel"], "model_max_length": 256}'
    assert f"--hf-overrides={changes}" in flags(tmp_path)


def test_a_stored_model_whose_embeddings_vllm_would_not_fill_is_refused(tmp_path):
    with_only_the_head(save(tiny(tie_word_embeddings=True), tmp_path))
    with pytest.raises(PermanentError, match=r"tensor_missing.*embed_tokens.*Submit the repo"):
        VllmArtifact.read(tmp_path)


def test_budgets_beyond_vllms_rope_are_refused_and_it_is_started_within_that(tmp_path):
    rope = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 1e4}
    artifact = VllmArtifact.read(
        save(tiny(rope_parameters=rope, max_position_embeddings=135), tmp_path)
    )
    artifact.refuse_more_than_it_covers(135)
    with pytest.raises(PermanentError, match=r"context_exceeded.*136.*only 135"):
        artifact.refuse_more_than_it_covers(136)
    assert "--max-model-len=135" in flags(tmp_path)


@pytest.mark.parametrize(("context", "length"), [(256, 256), (8192, 2048)])
def test_vllm_gets_room_for_the_whole_bucket_unless_the_model_has_less(context, length, tmp_path):
    save(tiny(max_position_embeddings=context), tmp_path)
    assert f"--max-model-len={length}" in flags(tmp_path, context_tokens=2048)


@pytest.mark.parametrize(
    ("kind", "given", "batch"),
    [("llama", None, 200), ("llama", 64, 64), ("mamba", None, 64), ("mamba", 300, 300)],
)
def test_the_batch_follows_the_cache_unless_it_is_set_or_the_model_is_recurrent(
    kind, given, batch, tmp_path
):
    save(tiny(kind), tmp_path)
    assert f"--max-num-seqs={batch}" in flags(tmp_path, max_batch_candidates=given)
