"""Waiting for something that can only be polled."""

import math
from collections.abc import Callable

import httpx
from tenacity import Retrying, retry_if_not_result, stop_after_delay, wait_fixed


def wait_until(condition: Callable[[], object], *, every: float, seconds: float = math.inf) -> bool:
    """Poll until `condition` is true. Returns False if `seconds` pass first."""
    polling = Retrying(
        retry=retry_if_not_result(bool),
        wait=wait_fixed(every),
        stop=stop_after_delay(seconds),
        retry_error_callback=lambda _: False,
    )
    return bool(polling(condition))


def answers(url: str) -> bool:
    """Whether a GET of this local address succeeds."""
    try:  # It is plain HTTP, for which loading certificates would only take time.
        return httpx.get(url, timeout=3, trust_env=False, verify=False).is_success
    except httpx.HTTPError:
        return False
