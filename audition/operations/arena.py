"""Imports votes, and runs `auto-deactivate` on request."""

import os
from functools import partial
from pathlib import Path

from audition.arena.only_copy import only_copy
from audition.arena.policy import RETIREMENT_BLOCK, Retirement
from audition.arena.retirement import review
from audition.base.errors import TransientError
from audition.embedded.control import Stack
from audition.operations.saved_blocks import SavedBlocks
from audition.operations.waiting import Waiter
from audition.records.arena import Decision, VoteImport
from audition.registry import Registry
from audition.registry.decisions import Decisions
from audition.scoring.settings import EVALUATION_BLOCK, Evaluation

FLOW = "auto-deactivate"


def import_votes(registry: Registry, path: str | os.PathLike[str]) -> VoteImport:
    from audition.arena.imports import import_file

    registry.database.prepare()
    return import_file(registry, Path(path).expanduser())


def auto_deactivate(stack: Stack, registry: Registry, *, dry_run: bool) -> Decision:
    """A dry run decides here and starts nothing. A real one returns what its flow run did."""
    return _rehearse(stack, registry) if dry_run else _run(stack, registry)


def _rehearse(stack: Stack, registry: Registry) -> Decision:
    stack.refuse_the_wrong_registry()
    if registry.database.revision() is None:
        return Decision(actions=[], dry_run=True)
    registry.database.prepare()
    with stack.reading_blocks() as api:
        decision = _by_the_blocks(SavedBlocks(stack.home, api), registry)
    return decision.model_copy(update={"dry_run": True})


def _run(stack: Stack, registry: Registry) -> Decision:
    api = stack.start()
    # For what is spared, which a run does not store, and to refuse a bad block in plain words.
    expected = _by_the_blocks(SavedBlocks(stack.home, api), registry)
    run_id = api.start_run(FLOW, "on request", {})
    state = Waiter(stack, registry, None).until_finished(FLOW, run_id)
    if state.type != "COMPLETED":
        raise TransientError(
            "run_failed",
            f"The {FLOW} run ended as {state.type}. {state.message}",
            "Read the run's log in the Prefect UI, then run it again; it resumes.",
        )
    return expected.model_copy(update={"actions": Decisions(registry.database).of_run(run_id)})


def _by_the_blocks(blocks: SavedBlocks, registry: Registry) -> Decision:
    policy = blocks.settings(Retirement, RETIREMENT_BLOCK)
    admits = blocks.settings(Evaluation, EVALUATION_BLOCK).admits
    return review(registry, policy, partial(only_copy, registry, blocks.hub_access), admits)
