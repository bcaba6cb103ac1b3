"""Lets several streamed models take turns at their blocks, as the blocks' shards are written."""

import threading
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager

from audition.checkpoint.recipe import Planned, Recipe, Shard


class BlockTurns:
    """One block at a time holds its weights, and no model gets more than a block ahead.

    `wait_for` returns once a shard is written. While it waits, the models have done all that they
    can without that shard. `done_with` is told of each tensor that no model will read again.
    """

    def __init__(
        self,
        recipe: Recipe,
        wait_for: Callable[[Shard], None],
        done_with: Callable[[str], None],
    ) -> None:
        self.cancelled = False
        self._shard_of = {t.name: shard for shard in recipe.shards for t in shard.tensors}
        self._wait_for, self._done_with = wait_for, done_with
        self._changed = threading.Condition()  # Re-entrant, since one block may call another.
        self._taken: dict[object, int] = {}
        self._models, self._reads = 1, Counter[str]()

    def keep_in_step(self, models: Sequence[object]) -> None:
        """Order these models' turns, until each one leaves."""
        self._taken, self._models = dict.fromkeys(models, 0), len(models)

    def leave(self, model: object) -> None:
        with self._changed:
            self._taken.pop(model, None)
            self._changed.notify_all()

    @contextmanager
    def take(
        self, model: object, needed: Iterable[Planned], last_use: Container[str] = ()
    ) -> Iterator[None]:
        """Wait for the model's turn and its tensors. It will not read those in `last_use` again."""
        names = dict.fromkeys(tensor.name for tensor in needed)
        with self._changed:
            self._changed.wait_for(lambda: not self._is_ahead(model))
            if self.cancelled:
                raise CancelledError
            for name in names:
                self._wait_for(self._shard_of[name])
            yield
            for name in names:
                self._reads[name] += 1
                if name in last_use and self._reads[name] >= self._models:
                    self._done_with(name)
            if model in self._taken:
                self._taken[model] += 1
                self._changed.notify_all()

    def _is_ahead(self, model: object) -> bool:
        return model in self._taken and self._taken[model] > min(self._taken.values())
