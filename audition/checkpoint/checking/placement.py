"""Chooses a service's GPUs: the fewest cards that hold it, and of those the smallest."""

import math
from collections.abc import Sequence
from typing import Protocol

from audition.base.errors import RefusedError, listed
from audition.checkpoint.recipe import Plain
from audition.records import Placement, human_bytes

# The rest of a card is left to the driver and to fragmentation.
USABLE_SHARE = 0.92
# On each card, for vLLM's activations, logits and CUDA graphs.
ENGINE_BYTES = 2_500_000_000
# On the first card, for the reward model's CUDA context and activations.
REWARD_BYTES = 1_000_000_000
# vLLM's own default limits on sequences at once, and the card from which the higher one applies.
_MOST_CANDIDATES, _MOST_ON_LARGE_CARD, _LARGE_CARD_GB = 256, 1024, 75


class Footprint(Plain):
    """What a submission needs of GPUs, and what limits how it can be split over them."""

    weight_bytes: int
    cache_bytes_per_request: int
    reward_bytes: int
    stored_bytes: int
    heads: int
    cache_heads: int
    input_widths: list[int]
    group_size: int

    def splits_over(self, count: int) -> bool:
        """Tell whether each card gets whole heads and groups. Cache heads may be copied evenly."""
        fewer, more = sorted((self.cache_heads, count))
        return count == 1 or (
            self.heads % count == 0
            and more % fewer == 0
            and all(width % (count * self.group_size) == 0 for width in self.input_widths)
        )

    @property
    def beside_engine(self) -> int:
        """The bytes that the reward model takes on the first card, or 0 if there is none."""
        return self.reward_bytes and self.reward_bytes + REWARD_BYTES

    def bytes_per_gpu(self, count: int, requests: int) -> int:
        cache = requests * self.cache_bytes_per_request // min(count, self.cache_heads)
        return self.weight_bytes // count + cache + ENGINE_BYTES + self.beside_engine

    def requests_in(self, usable_bytes: float, count: int) -> int:
        """Count the requests whose cache fits beside the rest, on cards with this much room."""
        spare = (usable_bytes - self.bytes_per_gpu(count, 0)) * min(count, self.cache_heads)
        return int(spare // max(1, self.cache_bytes_per_request))


class GpuCard(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def memory_gb(self) -> float: ...
    @property
    def per_node(self) -> int: ...


def place(
    footprint: Footprint,
    classes: Sequence[GpuCard],
    *,
    requests: int,
    best_of: int = 1,
    gpu_class: str | None = None,
    gpu_count: int | None = None,
    most_gpus: int | None = None,
) -> Placement:
    """Choose GPUs with room for the cache of `requests` at once. A given class or count is kept."""
    cards = sorted((c for c in classes if gpu_class in (None, c.name)), key=lambda c: c.memory_gb)
    if not cards:
        raise RefusedError(
            "invalid_field",
            f"`gpu_class` is {gpu_class!r}, which the operator does not offer.",
            f"Leave it out, or use one of {listed(card.name for card in classes)}.",
        )
    if gpu_count and not footprint.splits_over(gpu_count):
        counts = [count for count in range(1, 9) if footprint.splits_over(count)]
        raise RefusedError(
            "invalid_field",
            f"`gpu_count` is {gpu_count}, and this model's heads and layers do not split so.",
            f"Leave it out, or use one of {listed(counts)}.",
        )
    options = [
        (card, count)
        for count in ([gpu_count] if gpu_count else [1, 2, 4, 8, 16])
        for card in cards
        if count <= min(card.per_node, most_gpus or count) and footprint.splits_over(count)
    ]
    for card, count in options:
        needed = footprint.bytes_per_gpu(count, requests)
        if needed <= _usable(card):
            share = USABLE_SHARE - footprint.beside_engine / (card.memory_gb * 1e9)
            most = _MOST_ON_LARGE_CARD if card.memory_gb >= _LARGE_CARD_GB else _MOST_CANDIDATES
            cached = min(footprint.requests_in(_usable(card), count), most // best_of)
            return Placement(
                gpu_class=card.name,
                gpu_count=count,
                bytes_per_gpu=needed,
                engine_share=math.floor(share * 1000) / 1000,
                cached_candidates=cached * best_of,
            )
    reason = f"{gpu_count} GPUs are more than a node has, or than the budget allows"
    if options:
        card, count = min(
            options, key=lambda o: footprint.bytes_per_gpu(o[1], requests) - _usable(o[0])
        )
        reason = (
            f"on {count} x {card.name}, the nearest that is allowed, it needs "
            f"{human_bytes(footprint.bytes_per_gpu(count, requests))} of each card and "
            f"{human_bytes(_usable(card))} is usable"
        )
    raise RefusedError(
        "no_gpu_fits",
        f"The model does not fit the operator's GPUs: {reason}.",
        "Leave `gpu_class` and `gpu_count` out, quantize to 4 bits, lower `max_input_tokens`, or "
        "submit a smaller model.",
    )


def _usable(card: GpuCard) -> float:
    return card.memory_gb * 1e9 * USABLE_SHARE
