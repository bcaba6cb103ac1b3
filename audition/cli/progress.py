"""A deploy's stages on stderr: bars on a terminal, and lines anywhere else."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn

from audition.cli.output import say
from audition.records import Record, Stage, human_bytes

_HUB_WAIT = "wait_for_hub"
# Without a terminal, a stage that is still running says so this often.
_QUIET_SECONDS = 60


@contextmanager
def showing_progress(*, briefly: bool = False) -> Iterator[Callable[[Record], None]]:
    """`briefly` clears the bars at the end, and has lines only for stages that are slow."""
    console = Console(stderr=True)
    if not console.is_terminal or console.is_dumb_terminal:
        yield _Lines(briefly).update
        return
    columns = (
        SpinnerColumn(finished_text=" "),
        TextColumn("{task.description:<18}"),
        BarColumn(bar_width=20),
        TextColumn("{task.fields[detail]}"),
    )
    with Progress(*columns, console=console, redirect_stdout=False, transient=briefly) as progress:
        yield _Bars(progress).update


class _Lines:
    def __init__(self, briefly: bool = False) -> None:
        self._briefly = briefly
        self._said: set[tuple[object, ...]] = set()
        self._place: str | None = None

    def update(self, record: Record) -> None:
        place = _place_in_queue(record)
        if place not in (None, self._place):
            say(f"  {place}", aside=True)
        self._place = place
        for stage in record.stages:
            if self._briefly and (stage.state != "running" or stage.seconds < _QUIET_SECONDS):
                continue
            if stage.state != "running":
                ended = f"{stage.seconds:6.1f} s  {stage.remarks()}"
                self._say_once(stage, ended, stage.state, stage.attempts)
            elif stage.total and stage.name.startswith(_HUB_WAIT):
                self._say_once(stage, _detail(stage), stage.started_at)
            elif stage.total and stage.name == "stress_check":
                self._say_once(stage, _detail(stage), stage.attempts, stage.done)
            elif stage.seconds >= _QUIET_SECONDS:
                self._say_once(stage, _detail(stage), stage.seconds // _QUIET_SECONDS)

    def _say_once(self, stage: Stage, text: str, *occasion: object) -> None:
        if (stage.name, *occasion) not in self._said:
            self._said.add((stage.name, *occasion))
            say(f"  {stage.name:<18} {text}".rstrip(), aside=True)


class _Bars:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._bars: dict[str, TaskID] = {}
        self._queued = progress.add_task("waiting for its run", total=None, detail="")

    def update(self, record: Record) -> None:
        self._progress.update(self._queued, visible=not record.stages)
        for stage in record.stages:
            if stage.name not in self._bars:
                self._bars[stage.name] = self._progress.add_task(stage.name, total=None, detail="")
            done, total = (stage.done, stage.total) if stage.state == "running" else (1, 1)
            detail = (stage.name == "reserve_gpus" and _place_in_queue(record)) or _detail(stage)
            self._progress.update(
                self._bars[stage.name], completed=done, total=total, detail=detail
            )


def _place_in_queue(record: Record) -> str | None:
    """Every deploy is in the queue for a moment, which is not worth telling."""
    has_waited = any(s.name == "reserve_gpus" and s.seconds >= 1 for s in record.stages)
    return record.place_in_queue() if record.queue_position and has_waited else None


def _detail(stage: Stage) -> str:
    if stage.state != "running":
        return f"{stage.seconds:.1f} s {stage.remarks()}"
    elapsed, done = f"{stage.seconds:.0f} s", stage.done or 0
    if not stage.total:
        return elapsed
    if stage.name.startswith(_HUB_WAIT):
        return f"waiting {stage.total - done} s for the Hub's rate limit to end"
    if stage.name == "stress_check":
        return f"{elapsed}, request {done + 1} of {stage.total}"
    return f"{elapsed}, {human_bytes(done)} of {human_bytes(stage.total)}"
