import pytest
from hypothesis import given
from hypothesis import strategies as st

from audition.base.errors import RefusedError
from audition.checkpoint.checking.placement import USABLE_SHARE, Footprint, place
from audition.runtime.settings import GpuClass
from tests.support.llamas import checked_llama
from tests.support.models import save, tiny

SMALL, LARGE = GpuClass(name="small", memory_gb=24), GpuClass(name="large", memory_gb=80)
PARAMETERS = {"8B": 8_030_261_248, "13B": 13_015_864_320, "70B": 70_553_706_496}


def footprint(gb, **changes):
    shape = {"heads": 32, "cache_heads": 8, "input_widths": [4096, 14336], "group_size": 128}
    sizes = {"cache_bytes_per_request": 2 * 10**8, "reward_bytes": 0, "stored_bytes": 0}
    return Footprint(weight_bytes=int(gb * 1e9), **shape | sizes | changes)


@pytest.mark.parametrize(
    ("size", "quantization", "bits", "on_small", "on_large"),
    [
        ("8B", "w8", 8, 1, 1),
        ("8B", "none", 16, 1, 1),
        ("13B", "w8", 8, 2, 1),
        ("13B", "w4", 4, 1, 1),
        ("70B", "w8", 8, 4, 2),
        ("70B", "w4", 4, 4, 1),
    ],
)
def test_llamas_are_placed_from_their_configs(
    size, quantization, bits, on_small, on_large, tmp_path
):
    found = checked_llama(size, tmp_path, quantization=quantization, best_of=8).footprint
    least = PARAMETERS[size] * bits / 8
    assert least <= found.weight_bytes <= least * 1.04 + 2.2e9 * (16 - bits) / 8
    # 1,536 tokens of keys and values, in 16 bits, at the published size for each token.
    per_token = {"8B": 131_072, "13B": 819_200, "70B": 327_680}[size]
    assert found.cache_bytes_per_request == 1536 * per_token
    for card, count in ((SMALL, on_small), (LARGE, on_large)):
        placement = place(found, [card], requests=8)
        assert placement.gpu_count == count
        held = found.weight_bytes + 8 * found.cache_bytes_per_request
        assert held / count < placement.bytes_per_gpu <= card.memory_gb * 1e9 * USABLE_SHARE


def test_the_reward_model_takes_its_share_of_the_card(tmp_path):
    reward = save(tiny("gpt2", labels=1), tmp_path / "reward")
    found = checked_llama("8B", tmp_path / "model", reward_repo=str(reward)).footprint
    assert found.reward_bytes > (reward / "model.safetensors").stat().st_size
    assert place(footprint(16), [SMALL], requests=8).engine_share == USABLE_SHARE
    shared = place(footprint(16, reward_bytes=5 * 10**9), [SMALL], requests=8)
    assert (shared.gpu_count, shared.engine_share) == (2, pytest.approx(0.92 - 6 / 24, abs=0.002))


def test_the_fewest_cards_win_and_then_the_smallest():
    chosen = [place(footprint(gb), [LARGE, SMALL], requests=8) for gb in (9, 30, 100)]
    expected = [("small", 1), ("large", 1), ("large", 2)]
    assert [(each.gpu_class, each.gpu_count) for each in chosen] == expected


@pytest.mark.parametrize(
    ("gb", "card", "best_of", "candidates"),
    [
        (17, SMALL, 16, 12 * 16),  # 22.08 GB, less 17 and 2.5, holds 12 requests of 0.2.
        (34, SMALL, 8, 25 * 8),  # Each of two cards has half of the cache.
        (17, SMALL, 1, 12),
        (1, SMALL, 48, 5 * 48),  # vLLM's own default is 256,
        (17, LARGE, 16, 1024),  # and on the largest cards 1,024.
    ],
)
def test_the_batch_is_what_the_spare_memory_can_cache(gb, card, best_of, candidates):
    placement = place(footprint(gb), [card], requests=4, best_of=best_of)
    assert placement.cached_candidates == candidates


def test_a_split_keeps_heads_and_groups_whole():
    def counts(**shape):
        return [n for n in range(1, 17) if footprint(1, **shape).splits_over(n)]

    assert counts() == [1, 2, 4, 8, 16]
    llama_13b = {"heads": 40, "cache_heads": 40, "input_widths": [5120, 13824]}
    assert (counts(**llama_13b), counts(**llama_13b, group_size=1)) == ([1, 2, 4], [1, 2, 4, 8])
    assert counts(heads=28, cache_heads=4, input_widths=[3584, 18944]) == [1, 2, 4]


@pytest.mark.parametrize(
    ("gb", "options", "said"),
    [
        (1, {"gpu_class": "h100"}, "invalid_field.*one of small, large"),
        (1, {"gpu_count": 3}, "invalid_field.*one of 1, 2, 4, 8"),
        (1, {"gpu_count": 16}, "no_gpu_fits.*more than a node has"),
        (30, {"gpu_class": "small", "gpu_count": 1}, "no_gpu_fits.*1 x small.*34.1 GB.*22.1 GB"),
        (100, {"most_gpus": 1}, "no_gpu_fits.*1 x large"),
        (900, {}, "no_gpu_fits.*8 x large"),
    ],
)
def test_what_cannot_be_placed_is_refused_with_the_figures(gb, options, said):
    with pytest.raises(RefusedError, match=said):
        place(footprint(gb), [SMALL, LARGE], requests=8, **options)


@given(st.floats(0.1, 500), st.integers(0, 15), st.integers(1, 64))
def test_the_engine_and_the_reward_model_always_fit_side_by_side(gb, reward_gb, requests):
    needs = footprint(gb, reward_bytes=reward_gb * 10**9 * (gb < 400))
    placement = place(needs, [SMALL, LARGE], requests=requests)
    memory = {"small": 24e9, "large": 80e9}[placement.gpu_class]
    engine = placement.engine_share * memory
    assert engine + needs.beside_engine <= memory * USABLE_SHARE + 1
    assert engine >= placement.bytes_per_gpu - needs.beside_engine - memory / 1000
