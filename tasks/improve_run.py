"""An improve run's working state, which its tasks share, and its clean-up."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prefect import runtime, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import FlowRun, State

from audition.blocks import current_storage
from audition.records import Record
from audition.records.rewards import IMPROVEMENT_ARTIFACT, Improvement
from audition.storage.folder import remove_folder
from audition.storage.place import StorePlace
from audition.tasks.finetune_report import flush_log
from audition.tasks.report import name_run, publish_document
from audition.tasks.stage import MINUTE, explained, retrying
from audition.tasks.termination import end_if_told_to
from audition.training.data.pair_files import pairs_place

if TYPE_CHECKING:
    from audition.arena.tallies import Floats
    from audition.channels.pairs import Preference


# Not a dataclass: Prefect would walk all of its chats each time that it is passed to a task.
class ImproveRun:
    champion: Record
    trained_pairs: int
    held_out: "list[Preference]"
    rivals: "list[Floats]"
    """The marks of the reward models that the new one has to beat."""
    start_from: Record | None = None
    """The champion, if its reward model can be trained further."""

    def __init__(self, channel: str, flow_run_id: str) -> None:
        self.channel, self.flow_run_id = channel, flow_run_id
        self.result = Improvement(channel=channel, flow_run_id=flow_run_id)

    def note(self, **found: Any) -> None:
        self.result = self.result.model_copy(update=found)

    def place(self) -> StorePlace:
        return pairs_place(current_storage().store(), self.flow_run_id)

    def scratch(self) -> Path:
        return current_storage().scratch() / f"improve-{self.flow_run_id}"

    def clear(self) -> None:
        remove_folder(self.scratch())
        self.place().delete()


@contextmanager
def improving(channel: str) -> Iterator[ImproveRun]:
    run = ImproveRun(channel, str(runtime.flow_run.id))
    name_run(channel, return_state=True)
    # Not `finally`: a run whose pod is deleted goes on in another, with the same pairs.
    try:
        yield run
    except Exception as cause:
        end_if_told_to()
        run.note(error=explained(cause).failure)
        finish_improve(run, return_state=True)
        raise
    finish_improve(run)


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=10 * MINUTE)
def finish_improve(run: ImproveRun) -> None:
    """Publish the result, and delete the pairs."""
    flush_log()
    publish_document(run.result, IMPROVEMENT_ARTIFACT, f"How improving `{run.channel}` has ended.")
    run.clear()


def clear_pairs(flow: Any, flow_run: FlowRun, state: State[Any]) -> None:
    """Clean up after a run that was cancelled or has crashed. Prefect calls this as a hook."""
    ImproveRun(flow_run.parameters.get("channel", ""), str(flow_run.id)).clear()
