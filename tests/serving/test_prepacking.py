import platform

import pytest
import torch

from audition.serving import prepacking
from audition.serving.attention import Branches
from audition.serving.decoders import decoder_for
from audition.serving.networks import SHARED_ARCHITECTURES
from audition.serving.prepacking import product
from tests.serving.test_engine import assert_decodes_like
from tests.support.models import IDS, logits, mean_kl, tiny, token_by_token

ROWS, WEIGHT, BIAS = torch.randn(3, 8, 32, generator=torch.Generator().manual_seed(0))
ZEN_4 = {"avx512_bf16": True, "sse4a": True}
in_bfloat16 = pytest.mark.skipif(
    not prepacking._multiplies_bfloat16(), reason="only bfloat16 makes the last digit matter"
)


@pytest.fixture
def probing_afresh():
    prepacking._works.cache_clear()
    yield
    prepacking._works.cache_clear()


@pytest.fixture
def cpu_has(monkeypatch):
    """Makes this CPU pass for another. For bfloat16, oneDNN has a slow kernel on most."""

    def claim(capabilities):
        if not prepacking._works(prepacking._bfloat16):
            pytest.skip("oneDNN has no bfloat16 kernel for this CPU")
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)

    return claim


@pytest.mark.skipif(platform.machine() != "x86_64", reason="fbgemm's kernel is for x86")
def test_half_rounds_the_weight_and_nothing_else():
    got = product(WEIGHT, BIAS[0, :8], half=True)(ROWS)
    torch.testing.assert_close(got, ROWS @ WEIGHT.half().float().T + BIAS[0, :8])
    assert not torch.allclose(got, product(WEIGHT, BIAS[0, :8], half=False)(ROWS), atol=1e-4)


@pytest.mark.parametrize("size", [1e-7, 1e6])
def test_a_weight_that_float16_cannot_hold_stays_in_float32(size):
    got = product(WEIGHT * size, None, half=True)(ROWS)
    torch.testing.assert_close(got / size, ROWS @ WEIGHT.T)


@pytest.mark.parametrize(
    ("capabilities", "half", "expected"),
    [
        (ZEN_4, True, True),
        ({"avx512_bf16": True}, True, False),
        ({"sse4a": True}, True, False),
        (ZEN_4, False, False),
    ],
)
def test_bfloat16_is_used_only_where_it_is_allowed_and_fast(capabilities, half, expected, cpu_has):
    cpu_has(capabilities)
    got = product(WEIGHT, BIAS[0, :8], half=half, coarse=True)(ROWS)
    torch.testing.assert_close(got, ROWS @ WEIGHT.T + BIAS[0, :8], atol=0.1, rtol=0)
    assert got.equal(got.bfloat16().float()) == expected


@torch.inference_mode()
@pytest.mark.parametrize("kind", sorted(SHARED_ARCHITECTURES))
def test_half_stays_close_to_transformers(kind, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    decoder = decoder_for(tiny(kind), half=True)
    (got,) = decoder.step([(decoder.new_cache(), IDS)])
    assert mean_kl(logits(tiny(kind))[:, -1], got) < 1e-5


@torch.inference_mode()
@pytest.mark.parametrize("kind", ["llama", "mistral", "qwen2", "qwen3"])
def test_bfloat16_stays_close_too_and_does_not_round_the_logits(kind, cpu_has):
    cpu_has(ZEN_4)
    got = token_by_token(decoder_for(tiny(kind), half=True), IDS)
    assert 1e-6 < mean_kl(logits(tiny(kind)), got) < 1e-4
    assert not got.equal(got.bfloat16().float())


@in_bfloat16
def test_a_row_gives_the_very_same_product_alone_or_in_a_batch():
    multiply = product(torch.randn(4096, 14336), None, half=True, coarse=True)
    rows = torch.randn(16, 14336)
    assert torch.cat([multiply(row) for row in rows.split(1)]).equal(multiply(rows))


@in_bfloat16
@pytest.mark.parametrize("cut", [1, 64, 150, 199])
def test_attention_is_the_very_same_wherever_the_cached_part_ends(cut):
    query, kv = torch.randn(6, 200, 64), torch.randn(2, 3, 200, 64)
    start = (first := Branches()).attend(0, query[:, :cut], kv[:, :, :cut], 0.125, None)
    first.advance(cut)
    rest = Branches(first.prefix).attend(0, query[:, cut:], kv[:, :, cut:], 0.125, None)
    assert torch.cat((start, rest)).equal(Branches().attend(0, query, kv, 0.125, None))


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
