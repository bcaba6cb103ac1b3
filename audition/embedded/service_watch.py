"""Watches the services all the time: from the supervisor, or on Kubernetes from each gateway.

It probes them, and starts the `parking` flow when that has something to do.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence

from audition.arena.policy import RETIREMENT_BLOCK, Retirement
from audition.base.errors import AuditionError
from audition.inputs.block_values import block_settings
from audition.prefect_api import PrefectApi
from audition.reconciling.parking import Planner, to_start
from audition.reconciling.probing import Prober
from audition.registry import Registry
from audition.registry.services import KnownService
from audition.runtime.local_settings import LOCAL_BLOCK
from audition.runtime.parking_settings import ParkingSettings
from audition.runtime.settings import CLUSTER_BLOCK
from audition.scoring.settings import EVALUATION_BLOCK, Evaluation

logger = logging.getLogger(__name__)

LOOK_SECONDS = 2
# After an error, and while parking is off. Prefect Cloud limits the requests in a minute.
_PAUSE_SECONDS = 10
# A run that has died can stay Running, so the next does not wait for it longer than this.
_RUN_SECONDS = 45


class ServiceWatch:
    def __init__(
        self,
        registry: Registry,
        api: Callable[[], PrefectApi | None],
        is_in_reach: Callable[[KnownService], bool] = lambda service: True,
    ) -> None:
        self._registry, self._api, self._is_in_reach = registry, api, is_in_reach
        self._prober = Prober(registry)
        self._last_run: tuple[str, float] | None = None

    def start(self) -> None:
        """Watch until the process ends. A Prefect that is away holds up no probe."""
        for duty in (self.probe, self.park):
            threading.Thread(target=_repeat, args=[duty], name=duty.__name__, daemon=True).start()

    def probe(self) -> float:
        """Probe each service once. Returns the seconds until the next time, as `park` does."""
        self._prober.look(list(filter(self._is_in_reach, self._registry.services.all())))
        return LOOK_SECONDS

    def park(self) -> float:
        """Start a run of `parking`, if it has something to do and none is at work."""
        services = self._registry.services.all()
        if not services or not (api := self._api()) or self._is_at_work(api):
            return LOOK_SECONDS
        settings, gpu_budget = _settings(api)
        if to_start(services) or any(each.is_being_parked for each in services):
            return self._start_run(api, "to finish")
        if not settings.parks and all(each.is_active for each in services):
            self._note_shut_out(())
            return _PAUSE_SECONDS
        self._prober.record_uses(services)
        policy = api.settings(Retirement, RETIREMENT_BLOCK)
        evaluation = api.settings(Evaluation, EVALUATION_BLOCK)
        planner = Planner(self._registry, settings, gpu_budget, policy, evaluation)
        moves = planner.moves(self._registry.slots.occupancy())
        self._note_shut_out(moves.shut_out)
        if moves.park or moves.wake:
            return self._start_run(api, f"to park {len(moves.park)} and wake {len(moves.wake)}")
        return LOOK_SECONDS

    def _note_shut_out(self, names: Sequence[str]) -> None:
        if (self._registry.facts.get("shut_out") or "") != " ".join(names):
            self._registry.facts.set("shut_out", " ".join(names))

    def _start_run(self, api: PrefectApi, name: str) -> float:
        # By the key, gateways that come to the same answer at about the same time start one run.
        key = f"parking {time.time() // LOOK_SECONDS}"
        self._last_run = api.start_run("parking", name, {}, key), time.monotonic()
        return LOOK_SECONDS

    def _is_at_work(self, api: PrefectApi) -> bool:
        """Whether the last run is yet to start, or has lately started or failed."""
        if self._last_run:
            run_id, since = self._last_run
            state = api.run_state(run_id).type
            if state == "SCHEDULED":
                return True
            if state not in ("COMPLETED", "CRASHED") and time.monotonic() - since < _RUN_SECONDS:
                return True
        self._last_run = None
        return False


def _settings(api: PrefectApi) -> tuple[ParkingSettings, int | None]:
    """Return the parking settings of the services in use, and the GPU budget."""
    cluster = api.block(CLUSTER_BLOCK)
    slug, values = (
        (CLUSTER_BLOCK, cluster["services"]) if cluster else (LOCAL_BLOCK, api.block(LOCAL_BLOCK))
    )
    own = {name: values.get(name) for name in ParkingSettings.model_fields}
    return block_settings(ParkingSettings, slug, own), cluster.get("gpu_budget")


def _repeat(duty: Callable[[], float]) -> None:
    while True:
        try:
            pause = duty()
        except Exception as error:
            logger.error("%s", error, exc_info=not isinstance(error, AuditionError))
            pause = _PAUSE_SECONDS
        time.sleep(pause)
