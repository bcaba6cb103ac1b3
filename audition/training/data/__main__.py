"""The entry point of a job that tokenizes a data set, where the flow's machine must not."""

import argparse
import sys
import traceback
from pathlib import Path

from audition.base.redaction import redact
from audition.training.data.handover import read_request, write_outcome
from audition.training.data.preparing import tokenize
from audition.training.job.failures import explained


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m audition.training.data", description=__doc__)
    parser.add_argument("request", type=Path)
    request = parser.parse_args().request
    try:
        write_outcome(request, tokenize(read_request(request), _print_count))
    except Exception as cause:
        error = explained(cause)
        if error.code == "internal_error":
            print(redact(traceback.format_exc()), file=sys.stderr)
        write_outcome(request, error.failure)
        return 1
    return 0


def _print_count(count: int) -> None:
    print(f"Prepared {count:,} rows so far.", flush=True)


if __name__ == "__main__":
    sys.exit(main())
