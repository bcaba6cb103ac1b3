"""What a person waits for at the command line, in units of one import of torch and a Llama."""

import compileall
import os
import sys
from pathlib import Path
from unittest.mock import patch

import audition
from benchmarks.speed.figures import Figure, Measures, in_turn, ratios
from benchmarks.speed.workshop import Workshop
from tests.support.models import save, tiny

_UNIT = "import torch; from transformers import LlamaForCausalLM"
_AIMS = {
    "`check`, with no stack running": 0.5,
    "The first deploy, in a new home": 6,
    "The next, of another model": 2,
    "A variant of that": 0.75,
    "`check` of a third, with the stack running": 0.5,
    "`list`": 0.15,
    "`show`": 0.15,
    "`--help`": 0.15,
}


def waits(shop: Workshop, rounds: int) -> list[Figure]:
    for folder in ("", "blocks", "flows", "tasks"):  # As installing does.
        compileall.compile_dir(Path(audition.__file__).parent / folder, quiet=1)
    with shop.scratch() as scratch:
        models = [save(tiny(seed=n), scratch / name) for n, name in enumerate(("a", "b", "c"))]
        (seconds,) = in_turn(rounds, lambda number: _session(shop, scratch / str(number), *models))
    unit = seconds["unit"]
    return [
        Figure("The unit, s", unit),
        *(Figure(name, ratios(seconds[name], unit), at_most=aim) for name, aim in _AIMS.items()),
    ]


def _session(shop: Workshop, home: Path, first: Path, second: Path, third: Path) -> Measures:
    """Each command follows the last at once. The unit is the mean of one before and one after."""
    program = Path(sys.executable).with_name("audition")
    commands = (
        ["check", first],
        ["deploy", first, "--no-follow-ups"],
        ["deploy", second, "--no-follow-ups"],
        ["deploy", second, "--no-follow-ups", "--set", "temperature=0.7"],
        ["check", third],
        ["list"],
        ["show", f"{first.name}_v1"],
        ["--help"],
    )
    before, seconds = shop.run(sys.executable, "-c", _UNIT)[0], {}
    with patch.dict(os.environ, AUDITION_HOME=str(home)):
        try:
            for name, arguments in zip(_AIMS, commands, strict=True):
                seconds[name] = shop.run(program, *arguments)[0]
        finally:
            shop.run(program, "down")
    return seconds | {"unit": (before + shop.run(sys.executable, "-c", _UNIT)[0]) / 2}
