"""A stand-in for the `check` flow, for a `Site`. Its preflight is the real one."""

import json

from audition.checkpoint.checking.checked_repos import CheckedRepos
from audition.checkpoint.checking.preflight import preflight
from audition.checkpoint.reading.source import HubAccess
from audition.records.checks import REPOS_ARTIFACT, VERDICT_ARTIFACT, CheckVerdict
from audition.submission import read_source
from audition.submission.policy import Policy


def run_checks_on(site, hub):
    """End each check at once, with what preflight finds on this loopback hub."""

    def check(run_id, submission, vary, token_block):
        access = HubAccess(hub.url, site.prefect.secrets.pop(token_block, False))
        found = preflight(read_source(json.loads(submission)).submission, access, Policy())
        site.prefect.documents |= {
            (run_id, REPOS_ARTIFACT): CheckedRepos.of(found, Policy()).model_dump_json(),
            (run_id, VERDICT_ARTIFACT): CheckVerdict(report=found.report(None)).model_dump_json(),
        }
        return "COMPLETED"

    site.prefect.flows["check"] = check
