"""The stages of `selftest`: run the checks where this flow runs, and publish what they found."""

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from audition.records.selftest import SelftestReport
from audition.selftest.supervising import MAX_SECONDS, run_selftest
from audition.tasks.report import publish_document
from audition.tasks.stage import MINUTE, retrying


# No retries: a fault is what it is there to find.
@task(retries=0, cache_policy=NO_CACHE, timeout_seconds=MAX_SECONDS + MINUTE)
def check_node() -> SelftestReport:
    report = run_selftest()
    for check in report.checks:
        get_run_logger().info("%s %s", "  ".join(check.row()), check.fix or "")
    return report


@task(**retrying(3), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def publish_selftest(report: SelftestReport) -> None:
    publish_document(report, "selftest", "What was checked on the node, and what to fix.")
