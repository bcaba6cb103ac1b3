"""Runs a command whose operation only reads its finished result from a file of JSON."""

import sys
from pathlib import Path
from typing import get_type_hints

from pydantic import TypeAdapter

from audition.cli.main import run
from audition.client import Client

file, *command = sys.argv[1:]


def from_the_file(client, operation, *_):
    return TypeAdapter(get_type_hints(operation)["return"]).validate_json(Path(file).read_bytes())


Client._call = from_the_file
sys.exit(run(command))
