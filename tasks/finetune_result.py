"""Deploys a fine-tune's result, and publishes how the fine-tune has ended."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from audition.blocks import current_storage
from audition.records.finetune import Finetuned
from audition.registry.submissions import caller
from audition.storage.place import StorePlace
from audition.submission import Submission, parse_submission
from audition.submission.location import checked_location
from audition.tasks.finetune_report import publish_outcome, say
from audition.tasks.finetune_run import FinetuneRun
from audition.tasks.runs import start_run
from audition.tasks.stage import MINUTE, registry, retrying
from audition.training.reports import Reports, TrainingResult
from audition.training.spec import TrainingSpec


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=5 * MINUTE)
def submit_result(run: FinetuneRun, spec: TrainingSpec, follow_ups: bool, actor: str | None) -> str:
    """Submit the result, once for each fine-tune. Its deploy is started and not waited for."""
    finetune = run.finetune.model_copy(update={"formatter": spec.formatter})
    submission = parse_submission(finetune.submission_fields(spec.output_uri)).submission
    return start_deploy(submission, f"finetune:{run.name}", follow_ups, actor or caller())


def start_deploy(
    submission: Submission, key: str, follow_ups: bool, actor: str, *, remote: bool = False
) -> str:
    """Register a submission and start its deploy, once for each key. Returns its id."""
    submissions = registry().submissions
    ticket = submissions.register(
        submission, actor=actor, idempotency_key=key, remote=remote, follow_ups=follow_ups
    )
    parameters = {"submission_id": ticket.submission_id, "follow_ups": follow_ups}
    run_id = start_run("deploy/deploy", ticket.submission_id, parameters, idempotency_key=key)
    submissions.assign(ticket.submission_id, run_id)
    say(f"Deploying {ticket.submission_id}.")
    return ticket.submission_id


def results_place() -> StorePlace:
    """Return where each fine-tune's outcome is kept. Prefect deletes its copy with the run."""
    return StorePlace(current_storage().store(), "finetunes/results")


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=30 * MINUTE)
def finish_finetune(
    run: FinetuneRun, spec: TrainingSpec, result: TrainingResult, submission_id: str | None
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
    results_place().write(f"{run.name}.json", outcome.model_dump_json(indent=2))
    run.clear()
    publish_outcome(outcome)
    # Last: until here, a run that is started again needs these to know that it has trained.
    Reports.of(spec, current_storage().store()).discard()
    return output_dir
