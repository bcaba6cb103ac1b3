"""Arguments and options that several commands take."""

from typing import Annotated

import typer

Id = Annotated[str, typer.Argument(metavar="ID", help="A submission's id.")]
Wait = Annotated[bool, typer.Option(help="Follow the run to its end. Ctrl-C cancels it.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show what it would do.")]
FollowUps = Annotated[bool, typer.Option(help="After the deploy, score and profile the model.")]
