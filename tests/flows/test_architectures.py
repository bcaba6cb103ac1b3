import pytest

from tests.checkpoint.repairing.test_adapter import trained
from tests.support.models import save, tiny

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("leaves_nothing")]


@pytest.mark.long
def test_each_architecture_and_a_calibrated_adapter_deploy_side_by_side_and_chat(stack, tmp_path):
    kinds = ["llama", "mistral", "qwen2", "qwen3", "gemma", "gpt2"]
    sources = {save(tiny(kind, vocab_size=520), tmp_path / kind): "w8" for kind in kinds}
    trained(tiny(vocab_size=520), tmp_path / "adapter", tmp_path / "llama")
    sources[tmp_path / "adapter"] = "gptq-w4"
    quick = {"best_of": 2, "max_output_tokens": 4}
    started = [
        stack.client.deploy(s, quantization=profile, **quick) for s, profile in sources.items()
    ]
    for record in map(stack.client.wait, started):
        assert (record.status, record.error) == ("deployed", None)
        assert len(stack.client.chat(record, "Hello").candidates) == 2
    assert "calibrate" in [stage.name for stage in record.stages]
