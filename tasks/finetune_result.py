"""What becomes of a fine-tune's result: its deploy, and the run's report of it."""

from typing import cast

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import FlowRun
from prefect.deployments import run_deployment

from audition.blocks.current import current_storage
from audition.records.finetune import Finetuned
from audition.registry.submissions import caller
from audition.submission import parse_submission
from audition.submission.location import checked_location
from audition.tasks.finetune_report import publish_outcome, say
from audition.tasks.finetune_run import FinetuneRun
from audition.tasks.stage import MINUTE, registry, retrying
from audition.training.reports import Reports, Result
from audition.training.spec import TrainingSpec


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=5 * MINUTE)
def submit_result(run: FinetuneRun, spec: TrainingSpec, follow_ups: bool, actor: str | None) -> str:
    """Once for each fine-tune. The deploy is a run of its own, and is not waited for."""
    finetune = run.finetune.model_copy(update={"formatter": spec.formatter})
    submission = parse_submission(finetune.submission_fields(spec.output_uri)).submission
    submissions, key = registry().submissions, f"finetune:{run.name}"
    ticket = submissions.register(submission, actor=actor or caller(), idempotency_key=key)
    started = run_deployment(
        "deploy/deploy",
        parameters={"submission_id": ticket.submission_id, "follow_ups": follow_ups},
        flow_run_name=ticket.submission_id,
        idempotency_key=key,
        timeout=0,
        as_subflow=False,  # Prefect would cancel it with this run.
    )
    submissions.assign(ticket.submission_id, str(cast("FlowRun", started).id))
    say(f"Deploying {ticket.submission_id}.")
    return ticket.submission_id


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=30 * MINUTE)
def finish_finetune(
    run: FinetuneRun, spec: TrainingSpec, result: Result, submission_id: str | None
) -> str:
    measures = {
        f"{name}_{when}": value
        for when, measured in (("before", result.before), ("after", result.after))
        for name, value in measured
    }
    output_dir = checked_location(result.output_uri)
    outcome = Finetuned(
        flow_run_id=run.flow_run_id,
        name=run.name,
        output_dir=output_dir,
        steps=result.steps,
        resumed_from=result.resumed_from,
        submission_id=submission_id,
        **measures,
    )
    run.clear()
    publish_outcome(outcome)
    # Last: until here, a run that is started again needs these to know that it has trained.
    Reports.of(spec, current_storage().store()).discard()
    return output_dir
