"""The files through which a flow hands a data set to a job, and learns what came of it."""

import shutil
from pathlib import Path

from pydantic import TypeAdapter

from audition.base.errors import Failure
from audition.training.data.preparing import Preparation
from audition.training.spec import PreparedData

_OUTCOME: TypeAdapter[PreparedData | Failure] = TypeAdapter(PreparedData | Failure)


def write_request(preparation: Preparation) -> Path:
    """Bring the data set into the preparation's folder, and return the file to give the job.

    Its own folder may be one that only this machine sees.
    """
    folder, paths = preparation.folder, dict(preparation.paths)
    for number, (name, path) in enumerate(preparation.paths.items()):
        if not path.is_relative_to(folder):
            paths[name] = folder / f"{number}-{path.name}"
            shutil.copyfile(path, paths[name])
    request = folder / ".request"
    request.write_text(preparation.model_copy(update={"paths": paths}).model_dump_json(), "utf-8")
    return request


def read_request(request: Path) -> Preparation:
    return Preparation.model_validate_json(request.read_bytes())


def write_outcome(request: Path, outcome: PreparedData | Failure) -> None:
    draft = request.with_name(".draft")
    draft.write_bytes(_OUTCOME.dump_json(outcome))
    draft.replace(request.with_name(".outcome"))


def read_outcome(request: Path) -> PreparedData | Failure | None:
    """Return what the job has made, or why it could not. A job that was killed leaves neither."""
    try:
        return _OUTCOME.validate_json(request.with_name(".outcome").read_bytes())
    except FileNotFoundError:
        return None
