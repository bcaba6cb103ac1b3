"""The KV of recent prompts, so that a chat's next turn computes only what is new in it."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace

from audition.serving.attention import Prefix

# Each is compared with every new prompt.
_MAX_PROMPTS = 256
UNREMEMBERED = "~"
"""The start of a caller whose prompts will not come again, and would only push users' out."""


class Prefixes:
    """Holds `limit` bytes at most, never on a GPU, and forgets the least recently used first.

    Each caller finds only its own prompts. Or a reply's speed would tell what others have written.
    """

    def __init__(self, limit: int) -> None:
        self._limit, self.size = limit, 0
        self._known: OrderedDict[tuple[str, tuple[int, ...]], Prefix] = OrderedDict()

    def longest(self, ids: Sequence[int], caller: str) -> Prefix:
        """Return the KV of the longest start of `ids` that one of the caller's prompts shares."""
        shared = ((common_length(ids, known), known) for known in self._prompts_of(caller))
        length, best = max(shared, default=(0, ()))
        if not length:
            return Prefix()
        self._known.move_to_end((caller, best))
        layers = self._known[caller, best].layers
        return Prefix(length, {n: kv[:, :, :length] for n, kv in layers.items()})

    def exactly(self, ids: Sequence[int], caller: str) -> Prefix | None:
        key = (caller, tuple(ids))
        if key in self._known:
            self._known.move_to_end(key)
        return self._known.get(key)

    def remember(self, ids: Sequence[int], caller: str, prefix: Prefix) -> None:
        if caller.startswith(UNREMEMBERED) or _size(prefix) > self._limit:
            return
        prompt = tuple(ids)
        for earlier_turn in [p for p in self._prompts_of(caller) if prompt[: len(p)] == p]:
            self.size -= _size(self._known.pop((caller, earlier_turn)))
        layers = {n: kv.cpu() for n, kv in prefix.layers.items()}
        self._known[caller, prompt] = replace(prefix, layers=layers)
        self.size += _size(prefix)
        while self.size > self._limit or len(self._known) > _MAX_PROMPTS:
            self.size -= _size(self._known.popitem(last=False)[1])

    def _prompts_of(self, caller: str) -> list[tuple[int, ...]]:
        return [prompt for owner, prompt in self._known if owner == caller]


def common_length(*texts: Sequence[int]) -> int:
    """Count the tokens that all the texts start with."""
    columns = enumerate(zip(*texts, strict=False))
    return next((at for at, ids in columns if len(set(ids)) > 1), min(map(len, texts)))


def _size(prefix: Prefix) -> int:
    return sum(part.nbytes for part in (*prefix.layers.values(), prefix.logits) if part is not None)
