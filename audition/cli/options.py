"""Arguments and options that several commands take."""

from typing import Annotated

import typer

Id = Annotated[str, typer.Argument(metavar="ID", help="A submission's id.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document on stdout.")]
Verbose = Annotated[bool, typer.Option("--verbose", help="Show a traceback with any error.")]
