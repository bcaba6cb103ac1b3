"""Finds and deletes what is past its retention. docs/reference/retention.md lists it all."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from audition.base.errors import AuditionError, explain, listed
from audition.base.home import Home
from audition.reconciling.policy import Reconciling
from audition.reconciling.world import World
from audition.records.upkeep import Reconciliation, Repair
from audition.registry import Registry
from audition.registry.old_logs import OldLogs
from audition.storage import FolderStore, Store
from audition.storage.place import StorePlace
from audition.training.data.pair_files import pairs_place, runs_with_pairs
from audition.training.data.retention import runs_with_data
from audition.training.spec import work_prefix
from audition.training.unfinished import ended_before

# Prefect uses a cached inspection for this long, but never deletes its file.
RESULT_DAYS = 30

# A cached inspection, or the exception that Prefect stores for every failed flow run.
_RESULT_FILE = re.compile("inspect-[0-9a-f]{64}|[0-9a-f]{32}")
_FILES_AT_ONCE = 1000
# For a run that the survey cannot see: one that has just begun, or that no deployment started.
_PAIRS_GRACE = timedelta(hours=6)


class Overdue(NamedTuple):
    """What is past its retention, in words, and the small steps that delete it."""

    reason: str
    steps: Sequence[Callable[[], object]]


def local_results(home: Home) -> StorePlace:
    """Return where the runs of this home keep their results."""
    return StorePlace(FolderStore(home.root / "prefect"), "storage")


@dataclass(frozen=True, kw_only=True)
class Expiry:
    """Applies the retention periods. What other blocks hold is read only when it is needed."""

    world: World
    policy: Reconciling
    registry: Registry
    store: Store
    chat_hours: Callable[[], float]
    results: Callable[[], Sequence[StorePlace]]

    def added_to(self, planned: Reconciliation) -> Reconciliation:
        """Plan an `expire` for each kind that is due. One that cannot be read holds up nothing."""
        actions, failed = list(planned.actions), list(planned.failed)
        for kind, find in self._finders().items():
            expire = partial(Repair, action="expire", target=kind)
            try:
                overdue = find()
            except (AuditionError, OSError) as error:
                failed.append(expire(reason="they cannot be read", error=explain(error).failure))
                continue
            if overdue.steps:
                actions.append(expire(reason=overdue.reason))
        return planned.model_copy(update={"actions": actions, "failed": failed})

    def clear(self, kind: str) -> bool:
        """Delete what is due of this kind. Returns False if nothing is any more."""
        steps = self._finders()[kind]().steps
        for step in steps:
            step()
        return bool(steps)

    def _finders(self) -> dict[str, Callable[[], Overdue]]:
        return {
            "chats": self._chats,
            "replies": self._replies,
            "pairs": self._pairs,
            "logs": self._logs,
            "log entries": self._log_entries,
            "checkpoints": self._checkpoints,
            "results": self._results,
        }

    def _chats(self) -> Overdue:
        battles, hours = self.registry.battles, self.chat_hours()
        cutoff = self._ago(hours / 24)
        count = battles.count_before(cutoff)
        steps = [partial(battles.purge, cutoff)] if count else []
        return Overdue(f"battles older than {hours:g} hours: {count:,}. Their votes stay", steps)

    def _replies(self) -> Overdue:
        replies, hours = self.registry.channel_replies, self.chat_hours()
        cutoff = self._ago(hours / 24)
        count = replies.count_before(cutoff)
        steps = [partial(replies.purge, cutoff)] if count else []
        return Overdue(f"channels' replies older than {hours:g} hours: {count:,}", steps)

    def _pairs(self) -> Overdue:
        runs = runs_with_pairs(self.store, self.world.now - _PAIRS_GRACE)
        runs -= {run.id for run in self.world.runs.values() if run.alive}
        steps = [pairs_place(self.store, run_id).delete for run_id in runs]
        return Overdue(f"left by runs of improve that have ended: {listed(sorted(runs))}", steps)

    def _logs(self) -> Overdue:
        logs, days = OldLogs(self.registry.database), self.policy.log_days
        names = logs.torn_down_before(self._ago(days))
        notice = f"Its log and judged replies were deleted: they are kept for {days:g} days."
        steps = [partial(logs.delete, name, notice) for name in names]
        return Overdue(f"torn down over {days:g} days ago: {listed(names)}", steps)

    def _log_entries(self) -> Overdue:
        logs, most = OldLogs(self.registry.database), self.policy.max_log_entries
        names = logs.longer_than(most)
        steps = [partial(logs.trim, name, most) for name in names]
        return Overdue(f"all but the newest {most:,} of {listed(names)}", steps)

    def _checkpoints(self) -> Overdue:
        days = self.policy.checkpoint_days
        names = ended_before(self.store, self._ago(days))
        if names:
            # Only a run under way has data, even if it is another installation's.
            names -= {*self._finetunes_under_way(), *runs_with_data(self.store)}
        steps = [partial(self.store.delete, work_prefix(name)) for name in names]
        return Overdue(f"not resumed for {days:g} days: {listed(sorted(names))}", steps)

    def _finetunes_under_way(self) -> Iterator[str]:
        for run in self.world.runs.values():
            if run.deployment == "finetune" and run.alive:
                yield from (run.name, (run.parameters.get("resume") or "").strip())

    def _results(self) -> Overdue:
        cutoff, count, steps = self._ago(RESULT_DAYS), 0, []
        for place in self.results():
            files = place.store.written(place.prefix).items()
            old = [name for name, at in files if at < cutoff and _RESULT_FILE.fullmatch(name)]
            count += len(old)
            for start in range(0, len(old), _FILES_AT_ONCE):
                batch = old[start : start + _FILES_AT_ONCE]
                steps.append(partial(place.store.delete_files, place.prefix, batch))
        return Overdue(f"Prefect's result files older than {RESULT_DAYS} days: {count:,}", steps)

    def _ago(self, days: float) -> datetime:
        return self.world.now - timedelta(days=days)
