"""The commands, in groups by job. They import late, to keep `--help` fast."""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from audition.cli import (
    arena,
    channels,
    deploying,
    finetuning,
    inspecting,
    operating,
    rewards,
    scoring,
)
from audition.cli.output import say

JOBS = {
    "Deploy and stop models": deploying.app,
    "See them and talk to them": inspecting.app,
    "Score them": scoring.app,
    "Rate and retire them": arena.app,
    "Put an app on them": channels.app,
    "Train them": finetuning.app,
    "Learn from users": rewards.app,
    "Run the installation": operating.app,
}


class _HelpByJob(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for job, group in JOBS.items():
            commands = typer.main.get_group(group).commands.items()
            with formatter.section(job):
                formatter.write_dl(
                    [(name, each.short_help or each.help) for name, each in commands]
                )


app = typer.Typer(
    cls=_HelpByJob,
    help="Audition checks, quantizes, deploys, rates and retires chat models.",
    epilog="Every command takes --help, --json and --verbose. The exit status is 0 when it is "
    "done, 1 when it fails while running, and 2 when its input is refused.",
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for group in JOBS.values():
    app.add_typer(group)


def _print_version(context: typer.Context, asked: bool) -> None:
    if asked and not context.resilient_parsing:  # That is, unless a shell is completing it.
        from importlib import metadata

        say(f"audition {metadata.version('audition')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
    # `run` moves these behind the command. They are here so that completion can read past them.
    anywhere: Annotated[bool, typer.Option("--json", "--verbose", hidden=True)] = False,
) -> None:
    pass
