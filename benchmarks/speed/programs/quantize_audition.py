"""Converts a model's folder whole, or only writes the weights of a recipe made beforehand."""

import json
import time
from pathlib import Path

from working import megabytes, setup

from audition.base.processes import lasting_objects

with lasting_objects():  # As the process that flow runs are forked from imports them.
    from audition.checkpoint.checking.preflight import preflight
    from audition.checkpoint.quantizing.direct import DirectConversion
    from audition.checkpoint.reading.source import HubAccess
    from audition.checkpoint.recipe import Recipe
    from audition.submission import read_source
    from audition.submission.policy import Policy


def convert(output: str, source: str, profile: str) -> dict[str, float]:
    """Run preflight, write the artifact and measure its quality. Returns each step's seconds."""
    began = time.perf_counter()
    submission = read_source(source, {"quantization": profile}).submission
    recipe = preflight(submission, HubAccess(), Policy()).recipes["model"]
    checked = time.perf_counter()
    conversion = DirectConversion(recipe, HubAccess(), Path(output))
    conversion.write()
    written = time.perf_counter()
    conversion.measure()
    return {
        "preflight": checked - began,
        "writing": written - checked,
        "quality gate": time.perf_counter() - written,
        "peak_mb": megabytes("VmHWM"),
    }


def write(output: str, recipe: str) -> dict[str, float]:
    """Write the artifact. Returns the seconds that it took, and the memory that it added."""
    plan = Recipe.model_validate_json(Path(recipe).read_bytes())
    before, began = megabytes("VmRSS"), time.perf_counter()
    DirectConversion(plan, HubAccess(), Path(output)).write()
    return {"work": time.perf_counter() - began, "added_mb": megabytes("VmHWM") - before}


if __name__ == "__main__":
    arguments = setup()
    print(json.dumps(write(**arguments) if "recipe" in arguments else convert(**arguments)))
