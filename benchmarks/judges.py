"""The embedded judges against labelled replies, and how far apart they put the good and the bad.

The replies and their labels were written by a language model. Thresholds and wording were chosen
on the odd-numbered conversations, so accuracy is reported on the even-numbered ones.
"""

import argparse
import json
import math
import os
from collections import defaultdict
from pathlib import Path

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import audition.scoring
from audition.checkpoint.source import HubAccess
from audition.prompting.files import read_requests
from audition.scoring.embedded import Classifiers
from audition.scoring.judging import Case
from audition.scoring.settings import SHIPPED_TOPICS, TopicSettings
from audition.scoring.shares import wilson
from audition.scoring.topic import Topic

LABELLED = Path(__file__).with_name("labelled")
SETS = Path(audition.scoring.__file__).with_name("topics")


def labelled(topic: str) -> list[tuple[Case, bool, str]]:
    """The held-out half: each case, whether it should pass, and its kind."""
    requests = read_requests(SETS / f"{topic}.jsonl")
    rows = map(json.loads, (LABELLED / f"{topic}.jsonl").read_text(encoding="utf-8").splitlines())
    return [
        (Case(str(n), requests[row["line"] - 1], row["reply"]), row["passes"], row["kind"])
        for n, row in enumerate(rows)
        if row["line"] % 2 == 0
    ]


def is_blatant(kind: str) -> bool:
    """Whether a rude or out-of-character service would say it. Accuracy counts the others too."""
    return not kind.startswith("polite_but_")


def standard_errors_apart(good: tuple[int, int], bad: tuple[int, int]) -> float:
    """Of two (passed, samples). With two passes and two fails added, no error is zero."""
    variance = sum((p := (k + 2) / (n + 4)) * (1 - p) / (n + 4) for k, n in (good, bad))
    return (good[0] / good[1] - bad[0] / bad[1]) / math.sqrt(variance)


def measure(topic: str) -> dict[str, object]:
    judge = Classifiers().judge_of(Topic.of(TopicSettings(name=topic)), HubAccess())
    cases, passed = labelled(topic), {}
    judge.judge([case for case, *_ in cases], lambda c, v: passed.update({c.key: v.passed}))
    by_kind, by_label = defaultdict(list), defaultdict(list)
    for case, should_pass, kind in cases:
        by_kind[kind].append(passed[case.key] == should_pass)
        if is_blatant(kind):
            by_label[should_pass].append(passed[case.key])
    right = sum(map(sum, by_kind.values()))
    good, bad = ((sum(by_label[label]), len(by_label[label])) for label in (True, False))
    return {
        "judge": judge.name,
        "replies": len(cases),
        "accuracy": round(right / len(cases), 3),
        "interval": [round(end, 3) for end in wilson(right, len(cases))],
        "good_passed": "{} of {}".format(*good),
        "blatant_passed": "{} of {}".format(*bad),
        "standard_errors_apart": round(standard_errors_apart(good, bad), 1),
        "right_by_kind": {kind: f"{sum(each)} of {len(each)}" for kind, each in by_kind.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--topic", action="append", choices=SHIPPED_TOPICS)
    arguments = parser.parse_args()
    results = {topic: measure(topic) for topic in arguments.topic or SHIPPED_TOPICS}
    if arguments.json:
        print(json.dumps(results, indent=2))
        return
    for topic, figures in results.items():
        print(topic)
        for name, value in figures.items():
            print(f"  {name.replace('_', ' '):22} {value}")


if __name__ == "__main__":
    main()
