"""The stages of `check`: preflight with no submission in the registry, and its verdict."""

import json

from prefect import task
from prefect.cache_policies import NO_CACHE

from audition.blocks import DeployPolicy, HubCredentials
from audition.checkpoint.checking.checked_repos import CheckedRepos
from audition.checkpoint.checking.house import House
from audition.checkpoint.checking.inspection import Inspection, collecting
from audition.checkpoint.checking.preflight import Preflight, preflight
from audition.checkpoint.reading.snapshot import Snapshot
from audition.checkpoint.reading.source import HubAccess
from audition.checkpoint.recipe import Role
from audition.records import CheckReport
from audition.records.checks import REPOS_ARTIFACT, VERDICT_ARTIFACT, CheckVerdict
from audition.submission import Submission, read_source
from audition.submission.sweeps import combinations, told_once
from audition.tasks.preflight import cached_inspection, place_or_refuse
from audition.tasks.report import publish_text
from audition.tasks.stage import MINUTE, registry, retrying

# A gateway keeps some of these in memory. Honest repos come to a tenth of this.
_MAX_REPOS_BYTES = 1 << 20


# Someone is waiting, so it tries only briefly, and does not wait out the Hub's rate limit.
@task(**retrying(2), cache_policy=NO_CACHE, timeout_seconds=5 * MINUTE)
def check_repos(submission: str, vary: str, token_block: str | None) -> CheckVerdict:
    """Check the submission and each combination, and publish what a preview needs of the repos."""
    base = read_source(json.loads(submission), hub_only=True).submission
    values = json.loads(vary)
    varied = combinations(base, values, hub_only=True) if values else {}
    credentials, policy = HubCredentials.current(), DeployPolicy.current()
    house = House(registry().house_rewards.get, credentials.access(None))
    inspected: dict[tuple[str, Role, str], Inspection] = {}

    def inspect_once(snapshot: Snapshot, role: Role, profile: str, access: HubAccess) -> Inspection:
        key = (snapshot.model_dump_json(), role, profile)
        if key not in inspected:
            inspected[key] = cached_inspection(snapshot, role, profile, access)
        return inspected[key]

    def checked(each: Submission) -> tuple[Preflight, CheckReport]:
        access = credentials.access(token_block or each.hub_token_block, remote=True)
        found, placement = preflight(each, access, policy, house, inspector=inspect_once), None
        if not found.problems:
            with collecting(found.problems):
                placement = place_or_refuse(found)
        return found, found.report(placement)

    found, report = checked(base)
    repos = CheckedRepos.of(found, policy).model_dump_json(ensure_ascii=True)
    if len(repos) <= _MAX_REPOS_BYTES:
        publish_text(repos, REPOS_ARTIFACT, "What a preview of the prompt needs of the repos.")
    if not varied:
        return CheckVerdict(report=report)
    problems = told_once(
        (words, problem) for words, each in varied.items() for problem in checked(each)[1].problems
    )
    return CheckVerdict(report=report.with_problems(problems), submissions=len(varied))


@task(**retrying(3), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def publish_verdict(verdict: CheckVerdict) -> None:
    # In ASCII, since publishing would indent after a template's U+2028 too.
    text = verdict.model_dump_json(indent=2, ensure_ascii=True)
    publish_text(text, VERDICT_ARTIFACT, "Whether it can be deployed, and what to fix.")
