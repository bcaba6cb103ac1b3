"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from audition.cli.completion import submission_ids

ID_HELP = "A submission's id, the start of one, or a `model_name`."
CHARACTER_HELP = "A character card (PNG or JSON), or a name from `audition characters`."

Id = Annotated[str, typer.Argument(metavar="ID", help=ID_HELP, autocompletion=submission_ids)]
Ids = Annotated[
    list[str],
    typer.Argument(metavar="ID...", help=f"{ID_HELP} One or more.", autocompletion=submission_ids),
]
Wait = Annotated[bool, typer.Option(help="Follow the run to its end. Ctrl-C cancels it.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show what it would do.")]
FollowUps = Annotated[bool, typer.Option(help="After the deploy, score and profile the model.")]
ChannelName = Annotated[str, typer.Argument(metavar="CHANNEL", help="A channel's name.")]
CharacterCard = Annotated[str | None, typer.Option(metavar="FILE", help=CHARACTER_HELP)]
Request = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A chat request, as JSON or YAML.")
]
