"""The entry point of a training job, which torchrun starts once for each rank."""

import argparse
import logging
import os
import sys
import time
import traceback
import warnings
from contextlib import suppress
from pathlib import Path

# Before anything imports the libraries that read these.
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_PROGRESS_BARS="1")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")

from audition.base.errors import AuditionError
from audition.base.redaction import redact
from audition.training.job.failures import explained
from audition.training.reports import Reports
from audition.training.spec import SPEC_VARIABLE, TrainingSpec

_HEAD_START_SECONDS = 2


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m audition.training", description=__doc__)
    parser.add_argument("--scratch", type=Path, required=True, help="Nodes may share it.")
    parser.add_argument("--spec", type=Path, help=f"Left out: the JSON in {SPEC_VARIABLE}.")
    arguments = parser.parse_args()
    try:
        text = arguments.spec.read_bytes() if arguments.spec else os.environ[SPEC_VARIABLE]
        spec = TrainingSpec.model_validate_json(text)
    except (OSError, KeyError, ValueError) as error:
        parser.error(f"There is no usable spec in --spec or {SPEC_VARIABLE}: {error}")
    reports, is_first = Reports.of(spec), os.environ.get("RANK", "0") == "0"
    _silence_libraries(is_first)
    try:
        if not reports.result():
            if is_first:
                reports.forget_failure()
            from audition.training.base_model import fetched_base
            from audition.training.job.run import TrainingJob

            node = f"node-{os.environ.get('GROUP_RANK', '0')}"
            scratch = arguments.scratch.resolve()
            TrainingJob(spec, reports, scratch / node, fetched_base(spec.base, scratch)).run()
    except Exception as error:
        _report_failure(error, reports, is_first)
        return 1
    return 0


def _silence_libraries(is_first: bool) -> None:
    """Silence the libraries, which warn on every rank, and bitsandbytes on every step."""
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING if is_first else logging.CRITICAL)


def _report_failure(cause: Exception, reports: Reports, is_first: bool) -> None:
    """Store and print the error, unless another rank has. The first rank has a head start."""
    error = explained(cause)
    if not is_first:
        time.sleep(_HEAD_START_SECONDS)
    with suppress(AuditionError, OSError):  # The store may be what has failed.
        if reports.failure():
            return
        reports.record(error.failure)
    if error.code == "internal_error":
        print(redact("".join(traceback.format_exception(cause))), file=sys.stderr)
    print(error, file=sys.stderr, flush=True)


if __name__ == "__main__":
    sys.exit(main())
