import platform

import pytest
import torch

from audition.serving import prepacking
from audition.serving.decoders import decoder_for
from audition.serving.networks import SHARED_ARCHITECTURES
from audition.serving.prepacking import product
from tests.serving.test_engine import assert_decodes_like
from tests.support.models import IDS, logits, mean_kl, tiny

ROWS, WEIGHT, BIAS = torch.randn(3, 8, 32, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def probing_afresh():
    prepacking._works.cache_clear()
    yield
    prepacking._works.cache_clear()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="fbgemm's kernel is for x86")
def test_half_rounds_the_weight_and_nothing_else():
    got = product(WEIGHT, BIAS[0, :8], half=True)(ROWS)
    torch.testing.assert_close(got, ROWS @ WEIGHT.half().float().T + BIAS[0, :8])
    assert not torch.allclose(got, product(WEIGHT, BIAS[0, :8], half=False)(ROWS), atol=1e-4)


@pytest.mark.parametrize("size", [1e-7, 1e6])
def test_a_weight_that_float16_cannot_hold_stays_in_float32(size):
    got = product(WEIGHT * size, None, half=True)(ROWS)
    torch.testing.assert_close(got / size, ROWS @ WEIGHT.T)


@torch.inference_mode()
@pytest.mark.parametrize("kind", sorted(SHARED_ARCHITECTURES))
def test_half_stays_close_to_transformers(kind):
    decoder = decoder_for(tiny(kind), half=True)
    (got,) = decoder.step([(decoder.new_cache(), IDS)])
    assert mean_kl(logits(tiny(kind))[:, -1], got) < 1e-5


@pytest.mark.usefixtures("probing_afresh")
@pytest.mark.parametrize("lack", ["another CPU", "another torch"])
@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_without_the_kernels_the_plain_one_is_used(kind, lack, monkeypatch):
    if lack == "another CPU":
        monkeypatch.setattr(platform, "machine", lambda: "arm64")
    else:
        monkeypatch.setattr(torch.ops, "quantized", object())
        monkeypatch.setattr(torch.ops, "mkldnn", object())
    assert_decodes_like(tiny(kind), decoder_for(tiny(kind), half=True))
