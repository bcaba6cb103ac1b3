import pytest
import torch

from audition.serving import loading
from tests.checkpoint.repairing.test_fp8 import FORMS
from tests.support.models import checked, conversion, edit_json, edit_tensors, save, tiny


def quantized(folder, form):
    quantize, settings = FORMS[form]

    def pack(tensors):
        for name in [name for name in tensors if name.endswith("_proj.weight")]:
            parts = quantize(tensors[name].float())[1]
            tensors |= {name.removesuffix("weight") + part: each for part, each in parts.items()}

    edit_tensors(folder, pack)
    edit_json(folder / "config.json", quantization_config={**settings, "ignore": ["score"]})


@pytest.mark.parametrize(
    ("form", "named"),
    [
        ("blocks", "bfloat16"),
        ("compressed by channel", "float32"),
        (None, "float32"),
        (None, None),
    ],
)
def test_a_reward_model_is_counted_as_it_is_held_on_a_gpu(tmp_path, monkeypatch, form, named):
    model, reward = save(tiny(), tmp_path / "model"), tmp_path / "reward"
    save(tiny(labels=1).bfloat16(), reward)
    edit_json(reward / "config.json", dtype=named)
    if form:
        quantized(reward, form)
    fields = {"reward_repo": str(reward), "max_input_tokens": 64, "best_of": 2}
    artifact = conversion(model, tmp_path / "work", role="reward", **fields).write()
    monkeypatch.setattr(loading, "best_device", lambda: torch.device("meta"))  # Not the CPU.
    held = sum(each.nbytes for each in loading.load_model(artifact, "reward").parameters())
    found = checked(model, **fields).footprint
    # The two models have one shape, and the reward model's cache is counted in float32.
    weights = found.reward_bytes - 2 * found.cache_bytes_per_request
    assert weights == pytest.approx(held, rel=0.02)
