from prefect import flow

from audition.tasks.finetune_checks import check_finetune, check_result
from audition.tasks.finetune_data import prepare_data
from audition.tasks.finetune_result import finish_finetune, submit_result
from audition.tasks.finetune_run import clear_interrupted, finetuning
from audition.tasks.finetune_slurm import prepare_data_in_job, stage_base
from audition.tasks.train import Training, train
from audition.training.settings import Finetune


@flow(persist_result=False, on_cancellation=[clear_interrupted], on_crashed=[clear_interrupted])
def finetune(
    settings: Finetune,
    follow_ups: bool = True,
    resume: str | None = None,
    actor: str | None = None,
) -> str:
    """Fine-tune a chat or reward model, merge and check it, and with `submit` deploy it.

    Args:
        settings: The fields of a finetune file. Only base_model and dataset are required.
        follow_ups: After the deploy, score and profile the model.
        resume: The name of an unfinished fine-tune with these settings, to carry on from.
        actor: Who submits the result. Left out: the user that the flow runs as.
    """
    with finetuning(settings, resume) as run:
        base = check_finetune(run)
        if settings.launcher == "slurm":
            spec = prepare_data_in_job(run, base)
            stage_base(run, spec)
        else:
            spec = prepare_data(run, base)
        result = train(Training(run, spec))
        check_result(run, spec)
        submission_id = None
        if settings.submit is not None:
            submission_id = submit_result(run, spec, follow_ups, actor)
        return finish_finetune(run, spec, result, submission_id)
