"""The stage of `auto-deactivate` that gives channels better champions."""

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from audition.arena.policy import Retirement
from audition.blocks import EvaluationSettings
from audition.channels.promotion import promote, review_channels
from audition.tasks.events import announce_changes
from audition.tasks.stage import MINUTE, registry, retrying, this_run


@task(**retrying(3), cache_policy=NO_CACHE, timeout_seconds=10 * MINUTE)
def promote_challengers(policy: Retirement, dry_run: bool) -> None:
    admits = EvaluationSettings.current().admits
    for each in review_channels(registry(), policy, admits, dry_run=dry_run):
        is_made = each.evidence.is_proven and not dry_run and promote(registry(), each, this_run())
        verdict = "Promoted" if is_made else "Not promoted"
        get_run_logger().info("%s in %s: %s.", verdict, each.channel, each.evidence.in_words())
    announce_changes()
