"""Checks a fine-tune before it asks for a GPU, and checks its result."""

from functools import partial

from prefect import task
from prefect.cache_policies import NO_CACHE

from audition.base.errors import Problem, RefusedError
from audition.blocks import DeployPolicy, HubCredentials, current_services, current_storage
from audition.checkpoint.checking.house import House
from audition.checkpoint.checking.inspection import collecting
from audition.checkpoint.checking.preflight import preflight
from audition.submission.formatter import formatter_name
from audition.submission.location import checked_location
from audition.tasks.finetune_report import say
from audition.tasks.finetune_run import FinetuneRun, finetune_patience
from audition.tasks.stage import MINUTE, registry, retrying
from audition.training.deployable import check_trained_model, stand_in_submission
from audition.training.reading import read_finetune, refuse_without_extra
from audition.training.settings import Finetune
from audition.training.spec import PinnedBase, TrainingSpec


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=60 * MINUTE)
def check_finetune(run: FinetuneRun) -> PinnedBase:
    refuse_without_extra()
    from audition.training.base_model import check_base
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
            "the store. If it stopped before its data was prepared, leave `resume` out.",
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
    run.output_dir = location = checked_location(spec.output_uri)
    check_trained_model(location, spec, run.access())
    say(f"{location} passes the check.")


def _rehearse_deploy(finetune: Finetune) -> None:
    """Run the deploy's preflight on the base, which has the shape that the result will have."""
    submission = stand_in_submission(finetune)
    access = partial(HubCredentials.current().access, patience=finetune_patience())
    own, house = (
        access(submission.hub_token_block),
        House(registry().house_rewards.get, access(None)),
    )
    found = preflight(submission, own, DeployPolicy.current(), house, fingerprint=False)
    if found.problems:
        raise RefusedError.of(found.problems)
    assert found.footprint
    current_services().place(found.footprint, found.submission)
