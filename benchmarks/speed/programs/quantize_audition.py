"""Converts a model's folder: checked and planned here, or else by a recipe made beforehand."""

import json
import time
from pathlib import Path

from working import megabytes, setup

from audition.base.processes import lasting_objects
from audition.checkpoint.reading.source import HubAccess
from audition.checkpoint.recipe import Recipe


def planned(source: str, profile: str) -> Recipe:
    from audition.checkpoint.checking.preflight import preflight
    from audition.submission import read_source
    from audition.submission.policy import Policy

    submission = read_source(source, {"quantization": profile}).submission
    return preflight(submission, HubAccess(), Policy()).recipes["model"]


def main(output: str, recipe: str | None = None, **submission: str) -> None:
    with lasting_objects():
        from audition.checkpoint.quantizing.direct import DirectConversion

        plan = (
            Recipe.model_validate_json(Path(recipe).read_bytes())
            if recipe
            else planned(**submission)
        )
    before, began = megabytes("VmRSS"), time.perf_counter()
    DirectConversion(plan, HubAccess(), Path(output)).write()
    print(
        json.dumps({"work": time.perf_counter() - began, "added_mb": megabytes("VmHWM") - before})
    )


if __name__ == "__main__":
    main(**setup())
