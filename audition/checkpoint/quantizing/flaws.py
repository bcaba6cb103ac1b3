"""What can be wrong with weights whose headers have passed preflight."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from audition.base.errors import PermanentError, summary


@contextmanager
def reading(what: str, path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, MemoryError):
        raise
    except Exception as error:
        raise PermanentError(
            "file_corrupt",
            f"{what} cannot be read from {path.name}: {summary(error, 200)}",
            "Upload the file again.",
        ) from None


def not_finite(name: str) -> PermanentError:
    return PermanentError(
        "weights_not_finite",
        f"The tensor {name} holds NaN or infinity.",
        "Training or merging overflowed. Use an earlier checkpoint, or merge in bfloat16.",
    )
