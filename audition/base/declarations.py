"""The deployments, as prefect.yaml declares them."""

from functools import cache
from importlib import resources
from typing import Any

import yaml


@cache
def declarations() -> dict[str, Any]:
    return dict(yaml.safe_load(resources.files("audition").joinpath("prefect.yaml").read_bytes()))
