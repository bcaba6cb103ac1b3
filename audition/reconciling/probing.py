"""Asks each service whether it is ready, and keeps its state in the registry true."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime, timedelta

import httpx

from audition.base.naming import ServiceId
from audition.records import Status
from audition.registry import Registry
from audition.registry.services import KnownService
from audition.registry.tables import now

logger = logging.getLogger(__name__)

PROBE_SECONDS = 3
MISSES = 2
# A use is written down only if it is this much later than the one on record.
_USE_STEP = timedelta(seconds=3)
_IDLE_FIELDS = {"used_at": "idle_seconds", "chatted_at": "chat_idle_seconds"}


class Prober:
    def __init__(self, registry: Registry) -> None:
        self._registry, self._misses = registry, Counter[ServiceId]()
        self._uses: Mapping[ServiceId, Mapping[str, datetime]] = {}
        # No connection is kept, so that each probe may reach another replica.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self._http = httpx.Client(limits=limits, timeout=PROBE_SECONDS, trust_env=False)

    def look(self, services: Sequence[KnownService]) -> None:
        """Mark those that answer as running, and those that keep silent as unhealthy."""
        served = [s for s in services if s.is_active and s.is_created and _endpoint(s)]
        with ThreadPoolExecutor(32) as pool:
            answers = list(zip(served, pool.map(self._ask, served), strict=True))
        self._uses = {service.id: uses for service, uses in answers if uses}
        self._misses = Counter(
            {s.id: self._misses[s.id] + 1 for s, uses in answers if uses is None}
        )
        for service, uses in answers:
            if uses is not None and service.state != "running":
                self._registry.services.note_ready(service.id)
            elif service.state == "running" and self._misses[service.id] >= MISSES:
                logger.warning("The service %s does not answer", service.name)
                self._registry.services.note_unhealthy(service.id)

    def record_uses(self, services: Sequence[KnownService]) -> None:
        """Write down when each service last had a user, for parking."""
        for service in services:
            later = {
                field: moment
                for field, moment in self._uses.get(service.id, {}).items()
                if not (known := getattr(service, field)) or moment - known > _USE_STEP
            }
            if later:
                self._registry.services.note_use(service.id, **later)

    def _ask(self, service: KnownService) -> dict[str, datetime] | None:
        """Return when it was last used, or None if it is not ready."""
        with suppress(httpx.HTTPError, ValueError):
            state = self._http.get(f"{_endpoint(service)}/ready").raise_for_status().json()
            ago = {field: state.get(name) for field, name in _IDLE_FIELDS.items()}
            return {f: now() - timedelta(seconds=s) for f, s in ago.items() if s is not None}
        return None


def _endpoint(service: KnownService) -> str | None:
    """Return a deployed submission's endpoint. A run that has a service to itself watches it."""
    users = service.users(Status.DEPLOYED) if service.purpose == "chat" else []
    return users[0].endpoint if users else None
