"""The verbs for the reward models that the operator has named."""

from dataclasses import replace

from audition.base.errors import RefusedError
from audition.base.naming import checked_name
from audition.operations.context import Context
from audition.records.rewards import HouseReward
from audition.registry.house_rewards import version_among
from audition.submission import Submission, read_source
from audition.submission.location import HOUSE, is_stored
from audition.submission.policy import POLICY_BLOCK, Policy


def set_reward(context: Context, name: str, source: str, revision: str) -> HouseReward:
    """Check a reward model, pin it, and make it the next version of the name."""
    from audition.checkpoint.checking.inspection import inspect
    from audition.checkpoint.reading.snapshot import pin
    from audition.operations.saved_blocks import SavedBlocks

    name = checked_name(name.removeprefix(HOUSE), "a reward model")
    given = _read(source, revision)
    with context.stack.reading_blocks() as api:
        blocks = SavedBlocks(context.home, api)
        bucket = blocks.bucket() if is_stored(given.model_repo) else None
        access = replace(blocks.hub_access(None), store=lambda: bucket)
    snapshot = pin(given.model_repo, given.revision, access, pinned={}, fingerprint=False)
    if problems := inspect(snapshot, "reward", "none", access).problems:
        raise RefusedError.of(problems)
    rewards = context.get_or_create_registry().house_rewards
    return rewards.add(name, given.model_repo, snapshot.commits())


def list_rewards(context: Context) -> list[HouseReward]:
    """List every version of each named reward model, for `reward_repo: house:NAME`."""
    found = context.registry.house_rewards.all() if context.has_registry() else []
    if context.actor.is_admin:
        return found
    return [each.model_copy(update={"location": "[hidden]", "commits": {}}) for each in found]


def delete_reward(context: Context, name: str) -> HouseReward:
    """Take a name out of use. Its files stay, and so do the submissions that have it."""
    from audition.operations.saved_blocks import SavedBlocks

    name = name.removeprefix(HOUSE)
    latest = version_among(list_rewards(context), name, "main")
    with context.stack.reading_blocks() as api:
        policy = SavedBlocks(context.home, api).settings(Policy, POLICY_BLOCK)
    if policy.default_reward_repo == f"{HOUSE}{name}":
        raise RefusedError(
            "wrong_status",
            f"{name} is the default reward model.",
            "First run `audition config set policy.default_reward=`.",
        )
    context.registry.house_rewards.delete(name)
    return latest


def _read(source: str, revision: str) -> Submission:
    """Read a repo, an address or a path as a submission's is."""
    try:
        return read_source({"model_repo": source, "revision": revision}).submission
    except RefusedError as error:
        said = (
            replace(p, message=p.message.replace("`model_repo`", "The source"))
            for p in error.problems
        )
        raise RefusedError.of(list(said)) from None
