"""How far each quantization moves a model from its source, by the quality gate's own measure."""

import argparse
import json
import os
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

from audition.base.errors import RefusedError
from audition.checkpoint.checking.preflight import preflight
from audition.checkpoint.quantizing.direct import DirectConversion
from audition.checkpoint.reading.source import HubAccess
from audition.submission import read_source
from audition.submission.policy import Policy

PROFILES = ("w8", "w4", "gptq-w4")


def measure(model: str, profile: str) -> dict[str, float]:
    submission = read_source(model, {"quantization": profile}).submission
    found = preflight(submission, HubAccess(), Policy())
    if found.problems:
        sys.exit(str(RefusedError.of(found.problems)))
    with tempfile.TemporaryDirectory() as scratch:
        conversion = DirectConversion(found.recipes["model"], HubAccess(), Path(scratch))
        started = time.perf_counter()
        folder = conversion.write()
        return {
            "seconds": time.perf_counter() - started,
            "megabytes": sum(path.stat().st_size for path in folder.iterdir()) / 1e6,
            **conversion.measure(),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with redirect_stdout(sys.stderr):  # llmcompressor logs to stdout.
        results = {profile: measure(arguments.model, profile) for profile in PROFILES}
    ratio = results["gptq-w4"]["mean_kl"] / results["w4"]["mean_kl"]
    if arguments.json:
        print(json.dumps({**results, "gptq_kl_ratio": ratio}, indent=2))
        return
    print(f"{'':8} {'mean KL':>8} {'top-1':>6} {'MB':>6} {'time / w4':>10}")
    for profile, result in results.items():
        print(
            f"{profile:8} {result['mean_kl']:8.4f} {result['top1_agreement']:6.1%} "
            f"{result['megabytes']:6.0f} {result['seconds'] / results['w4']['seconds']:10.1f}"
        )
    print(f"gptq-w4 has {ratio:.2f} times the KL of w4.")


if __name__ == "__main__":
    main()
