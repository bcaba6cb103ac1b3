"""A group of commands, each of which takes `--json` and `--verbose`."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from audition.cli import output

Command = Callable[..., int | None]
"""A command's function. It returns its exit status, or None for 0."""

_FLAGS = {
    "json": Annotated[bool, typer.Option("--json", help="Print one JSON document on stdout.")],
    "verbose": Annotated[bool, typer.Option("--verbose", help="Show a traceback with any error.")],
}


class CommandGroup(typer.Typer):
    def __init__(self, help: str | None = None) -> None:
        super().__init__(help=help, rich_markup_mode=None)

    def verb(self, name: str | None = None) -> Callable[[Command], Command]:
        """Add a command. Its docstring is its help, and the first line stands in the list."""

        def add(command: Command) -> Command:
            @wraps(command)
            def with_flags(json: bool, verbose: bool, **arguments: Any) -> int | None:
                output.json_wanted.set(json)
                return command(**arguments)

            own = inspect.signature(command).parameters.values()
            flags = [
                inspect.Parameter(flag, inspect.Parameter.KEYWORD_ONLY, default=False, annotation=t)
                for flag, t in _FLAGS.items()
            ]
            with_flags.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
            self.command(name, short_help=(command.__doc__ or "").partition("\n")[0])(with_flags)
            return command

        return add
