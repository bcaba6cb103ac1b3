"""The deployments, as prefect.yaml declares them."""

from importlib import resources
from typing import Any

import yaml


def declarations() -> dict[str, Any]:
    return dict(yaml.safe_load(resources.files("audition").joinpath("prefect.yaml").read_bytes()))
