from prefect import flow
from pydantic.json_schema import SkipJsonSchema

from audition.base.errors import PermanentError
from audition.checkpoint.recipe import Role
from audition.registry import Ticket
from audition.submission import Submission
from audition.tasks.abandon import abandon, abandon_interrupted
from audition.tasks.follow_ups import trigger_follow_ups
from audition.tasks.gpus import wait_for_gpus
from audition.tasks.head_start import head_start
from audition.tasks.obtain import obtain_artifacts
from audition.tasks.preflight import preflight
from audition.tasks.quality import quality_gate
from audition.tasks.release import discard_damaged
from audition.tasks.report import name_run, reporting
from audition.tasks.service import create_service, render_service, wait_until_ready, warm_up
from audition.tasks.stage import explained
from audition.tasks.status import mark_deployed, register
from audition.tasks.stress import stress_check, wait_for_check_turn


@flow(persist_result=False, on_cancellation=[abandon_interrupted], on_crashed=[abandon_interrupted])
def deploy(
    # With None in its schema, the run form would open with the fields folded away.
    submission: Submission | SkipJsonSchema[None] = None,
    follow_ups: bool = True,
    submission_id: str | None = None,
) -> str:
    """Check a chat model, quantize it, serve it and stress-check it.

    Args:
        submission: The model, and how to serve it. Only model_repo is required.
        follow_ups: Afterwards, score and profile it, and start any other follow-ups.
        submission_id: For front ends that have registered the submission. Leave it empty.
    """
    ticket = register(submission, submission_id, follow_ups)
    name_run(ticket.submission_id, return_state=True)
    bring_up(ticket)
    if follow_ups:
        trigger_follow_ups(ticket, return_state=True)
    return ticket.submission_id


def bring_up(ticket: Ticket) -> None:
    """Take a submission from `pending` to `deployed`, or to `failed` with no service left."""
    with reporting(ticket.submission_id):
        try:
            warm_up(return_state=True)
            roles = preflight(ticket)
            try:
                with head_start(ticket, roles):
                    endpoint = serve(ticket, roles)
            except PermanentError as error:
                if error.code != "artifact_corrupt":
                    raise
                discard_damaged(ticket, error.failure)
                endpoint = serve(ticket, roles)
            wait_for_check_turn(ticket)
            stress_check(ticket, endpoint)
            mark_deployed(ticket, endpoint)
        except Exception as error:
            abandon(ticket, explained(error).failure)
            raise


def serve(ticket: Ticket, roles: list[Role]) -> str:
    obtain_artifacts(ticket, roles)
    quality_gate(ticket)
    wait_for_gpus(ticket)
    render_service(ticket)
    endpoint = create_service(ticket)
    wait_until_ready(ticket, endpoint)
    return endpoint
