"""Checks a fine-tune before it asks for a GPU, and checks its result."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from audition.base.errors import PermanentError, Problem, RefusedError
from audition.blocks import DeployPolicy, HubCredentials
from audition.blocks.services import current_services
from audition.blocks.storage import current_storage
from audition.checkpoint.checking.inspection import collecting, inspect
from audition.checkpoint.checking.preflight import preflight
from audition.checkpoint.reading.snapshot import pin
from audition.prompting.rendering import Renderer
from audition.submission import parse_submission
from audition.submission.formatter import formatter_name
from audition.submission.location import checked_location
from audition.tasks.finetune_report import say
from audition.tasks.finetune_run import FinetuneRun
from audition.tasks.stage import MINUTE, retrying
from audition.training.reading import read_finetune, refuse_without_extra
from audition.training.settings import Finetune
from audition.training.spec import Base, TrainingSpec


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=60 * MINUTE)
def check_finetune(run: FinetuneRun) -> Base:
    refuse_without_extra()
    from audition.training.base import check_base
    from audition.training.output import refuse_occupied

    finetune = read_finetune(run.finetune)
    current_services().launcher(finetune.launcher).refuse(finetune)
    if saved := run.saved_spec():
        run.may_have_a_job = True
        say(f"Carrying {run.name} on, with the base and the data that it began with.")
        return saved.base
    if run.resume:
        raise RefusedError(
            "cannot_resume",
            f"There is no unfinished fine-tune named {run.resume!r:.80}.",
            "Give the `name` that it printed, which is also its folder under finetunes/runs/ in "
            "the store. Or leave `resume` out to start afresh.",
        )
    say(f"Checking {run.name}.")
    problems: list[Problem] = []
    with collecting(problems):
        refuse_occupied(finetune, current_storage().store(), run.name)
    with collecting(problems):
        base = check_base(finetune, run.access())
        if finetune.submit is not None:
            _rehearse_deploy(finetune.resolved(base.formatter))
    if problems:
        raise RefusedError.of(problems)
    say(f"The formatter is {formatter_name(finetune.chosen_formatter(base.formatter))}.")
    for note in base.notes:
        say(note)
    return base


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=60 * MINUTE)
def check_result(run: FinetuneRun, spec: TrainingSpec) -> None:
    location, access = checked_location(spec.output_uri), run.access()
    run.output_dir = location
    problems: list[Problem] = []
    with collecting(problems):
        snapshot = pin(location, "main", access, pinned={}, fingerprint=False)
        inspection = inspect(snapshot, spec.role, "none", access)
        problems += inspection.problems
        if inspection.has_tokenizer:
            Renderer.of(spec.formatter, inspection.chat_template)
    if problems:
        raise PermanentError(
            "result_invalid",
            f"{location} does not pass the check. {RefusedError.of(problems).message}",
            "It is kept. Unless it was changed meanwhile, report this as a fault in Audition.",
        )
    say(f"{location} passes the check.")


def _rehearse_deploy(finetune: Finetune) -> None:
    """The deploy's preflight, with the base in place of a chat model that it has the shape of."""
    fields = finetune.submission_fields(finetune.base_model)
    if finetune.objective == "reward":
        fields["reward_repo"] = None
    else:
        fields["revision"] = finetune.revision
        fields["hub_token_block"] = finetune.hub_token_block or fields.get("hub_token_block")
    submission = parse_submission(fields).submission
    access = HubCredentials.current().access(submission.hub_token_block)
    found = preflight(submission, access, DeployPolicy.current(), fingerprint=False)
    if found.problems:
        raise RefusedError.of(found.problems)
    assert found.footprint
    current_services().place(found.footprint, found.submission)
