"""Deletes the Secret blocks in which Hub tokens are handed to runs of `check`."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from prefect import get_client, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import FlowRun, State
from prefect.exceptions import ObjectNotFound

from audition.base.naming import CHECK_TOKEN_PREFIX
from audition.tasks.stage import MINUTE, retrying

# A block of this age belongs to a run that never started, or was killed with its hook.
_LEFT_OVER = timedelta(hours=1)
_NAME = re.compile(rf"{CHECK_TOKEN_PREFIX}[0-9a-f]{{32}}")


@task(**retrying(3), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def forget_tokens(own_block: str | None) -> None:
    """Delete this run's block, and any that an earlier run has left."""
    _forget(own_block)


def forget_interrupted_token(flow: Any, flow_run: FlowRun, state: State[Any]) -> None:
    """Delete the block of a run that was cancelled or has crashed. Prefect calls this as a hook."""
    _forget(flow_run.parameters.get("token_block"))


def _forget(own_block: str | None) -> None:
    query = {"block_documents": {"name": {"like_": CHECK_TOKEN_PREFIX}}}
    with get_client(sync_client=True) as client:
        for block in client.request("POST", "/block_documents/filter", json=query).json():
            is_old = datetime.now(UTC) - datetime.fromisoformat(block["created"]) > _LEFT_OVER
            if _NAME.fullmatch(block["name"]) and (is_old or block["name"] == own_block):
                with suppress(ObjectNotFound):  # Another run may be clearing up too.
                    client.delete_block_document(block["id"])
