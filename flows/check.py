from prefect import flow

from audition.records import CheckReport
from audition.records.checks import CheckVerdict
from audition.tasks.check import check_repos, publish_verdict
from audition.tasks.check_tokens import forget_interrupted_token, forget_tokens
from audition.tasks.stage import explained


@flow(
    persist_result=False,
    on_cancellation=[forget_interrupted_token],
    on_crashed=[forget_interrupted_token],
)
def check(submission: str, vary: str = "{}", token_block: str | None = None) -> None:
    """Run a deploy's preflight alone, with the rights of a key's holder. The gateway starts it.

    Args:
        submission: The submission's fields, as JSON.
        vary: A sweep's values by field, as JSON. Each combination is checked.
        token_block: The Secret block in which the gateway has put a Hub token for this run alone.
    """
    try:
        verdict = check_repos(submission, vary, token_block)
    except Exception as error:
        publish_verdict(CheckVerdict(report=CheckReport.of_problems(explained(error).problems)))
        raise
    finally:
        forget_tokens(token_block, return_state=True)
    publish_verdict(verdict)
