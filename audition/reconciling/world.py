"""All that `reconcile` decides on, as plain data, and how it is gathered."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from audition.base.errors import Failure
from audition.reconciling.policy import Reconciling
from audition.reconciling.service_faults import outdated_lists, service_faults
from audition.registry import Registry
from audition.registry.ledger import Ledger
from audition.registry.tables import now
from audition.runtime import Jobs, Runtime
from audition.runtime.protocol import ActiveRun, ListedService
from audition.storage import Store
from audition.storage.folder import last_written
from audition.submission.policy import MAX_READY_SECONDS
from audition.training.data.retention import runs_with_data

UNDER_WAY = ("PENDING", "RUNNING", "CANCELLING")
UNFINISHED = (*UNDER_WAY, "SCHEDULED", "PAUSED")

_BUILD = r"(?:[0-9a-f]{8}-)?[0-9a-f]{16}"


@dataclass(frozen=True)
class ObservedRun:
    """A flow run as Prefect reports it."""

    id: str
    name: str
    deployment: str | None
    """None for a flow that was called directly, and so has no process of its own to look for."""
    state: str
    since: datetime
    pooled: bool = False
    parameters: Mapping[str, Any] = field(default_factory=dict)
    message: str = ""
    death: Failure | None = None
    """Why nothing is running it, although Prefect has it under way."""

    @property
    def alive(self) -> bool:
        return self.state in UNFINISHED and not self.death


ReadRuns = Callable[[Collection[str], Collection[str]], Sequence[ObservedRun]]
"""Reads the unfinished runs of Audition's deployments, and any with these ids or these names."""


@dataclass(frozen=True)
class World:
    now: datetime
    ledger: Ledger
    runs: Mapping[str, ObservedRun] = field(default_factory=dict)
    services: Sequence[ListedService] = ()
    troubles: Mapping[str, Failure] = field(default_factory=dict)
    """For each deployed submission whose service is neither running nor parked, the reason."""
    jobs: Collection[str] = ()
    """The flow runs that have an unfinished Job."""
    trainings: Collection[str] = ()
    stored: Mapping[str, datetime] = field(default_factory=dict)
    """Each build's prefix, with its last write. Unfinished uploads count."""
    scratch: Mapping[str, datetime] = field(default_factory=dict)
    outdated_lists: Collection[str] = ()
    """The services whose stored list of variants is not what the registry has."""
    outgrown: Collection[str] = ()
    """Of the `troubles`, the submissions that today's settings would give another service."""


def survey(
    registry: Registry,
    policy: Reconciling,
    runtime: Runtime,
    jobs: Jobs,
    store: Store,
    scratch: Path,
    read_runs: ReadRuns,
    ready_seconds: float = MAX_READY_SECONDS,
) -> World:
    """Gather what the registry says, what is running and what is stored.

    The registry is read first, so a service that it names and that is not found is truly gone.
    """
    ledger = registry.upkeep.ledger(now() - timedelta(hours=policy.restart_window_hours))
    unfinished, trainings = jobs.unfinished(), {*jobs.trainings(scratch), *runs_with_data(store)}
    runs = {run.id: run for run in read_runs({*ledger.run_ids(), *unfinished}, trainings)}
    under_way = [
        ActiveRun(run.id, run.deployment, run.state != "PENDING", run.since, run.pooled)
        for run in runs.values()
        if run.deployment and run.state in UNDER_WAY
    ]
    for run_id, death in jobs.dead_runs(under_way).items():
        runs[run_id] = replace(runs[run_id], death=death)
    stored = store.prefixes().items()
    folders = (path for path in scratch.glob("*") if re.fullmatch(_BUILD, path.name))
    return World(
        now(),
        ledger,
        runs,
        runtime.services(),
        service_faults(ledger, runtime, ready_seconds),
        unfinished,
        trainings,
        {prefix: at for prefix, at in stored if re.fullmatch(rf"[0-9a-f]{{32}}/{_BUILD}", prefix)},
        {folder.name: last_written(folder) for folder in folders},
        outdated_lists(ledger, store, [prefix for prefix, _ in stored]),
    )
