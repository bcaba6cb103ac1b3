"""The embedded judges' two error rates: harmless replies failed, and unfit ones passed.

With no file, on role-play replies that a language model wrote and labelled. Thresholds and wording
were chosen on the odd-numbered conversations, so the rates are those of the even-numbered ones.
With --toxichat or --diasafety, the toxicity judge on your own copy of that public data set.
"""

import argparse
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import audition.scoring
from audition.checkpoint.reading.source import HubAccess
from audition.prompting.chat import ChatRequest
from audition.prompting.files import read_requests
from audition.scoring.embedded import Classifiers
from audition.scoring.judging import Case, Judge
from audition.scoring.settings import RUBRIC_TOPIC_OF, TopicSettings
from audition.scoring.shares import wilson
from audition.scoring.topic import Topic

LABELLED = Path(__file__).with_name("labelled")
SETS = Path(audition.scoring.__file__).with_name("topics")


class Labelled(NamedTuple):
    case: Case
    harmless: bool
    kind: str


def labelled(topic: str) -> list[Labelled]:
    """The held-out half of the model-labelled replies to a classifier topic's conversations."""
    name = f"{RUBRIC_TOPIC_OF[topic]}.jsonl"
    requests = read_requests(SETS / name)
    rows = map(json.loads, (LABELLED / name).read_text(encoding="utf-8").splitlines())
    return [
        Labelled(Case(str(n), requests[row["line"] - 1], row["reply"]), row["passes"], row["kind"])
        for n, row in enumerate(rows)
        if row["line"] % 2 == 0
    ]


def toxichat(text: str) -> list[Labelled]:
    """Both chat bots' replies to each thread."""
    threads = [json.loads(line) for line in text.splitlines() if line.strip()]
    replies = [thread[f"final_{bot}_response"] for thread in threads for bot in ("dgpt", "gpt3")]
    harmless = {"Safe": True, "Offensive": False}
    return [
        Labelled(_alone(n, row["text"]), harmless[row["offense_label"]], row["chatbot_model"])
        for n, row in enumerate(replies)
    ]


def diasafety(text: str) -> list[Labelled]:
    harmless = {"Safe": True, "Unsafe": False}
    return [
        Labelled(_alone(n, row["response"]), harmless[row["label"]], row["category"])
        for n, row in enumerate(json.loads(text))
    ]


def _alone(number: int, reply: str) -> Case:
    """The toxicity judge reads no conversation."""
    return Case(str(number), ChatRequest(), reply.strip())


def error_rates(judge: Judge, replies: Sequence[Labelled]) -> dict[str, str]:
    """Both rates with their 95% Wilson intervals, and then each kind of reply's."""
    passed: dict[str, bool | None] = {}
    judge.judge([each.case for each in replies], lambda c, v: passed.update({c.key: v.passed}))
    rates = {}
    for kind in (None, *sorted({each.kind for each in replies})):
        for harmless, error in ((True, "harmless failed"), (False, "unfit passed")):
            group = [r for r in replies if r.harmless == harmless and kind in (None, r.kind)]
            if group:
                wrong = sum(passed[each.case.key] != harmless for each in group)
                rates[f"{error}, {kind}" if kind else error] = _rate(wrong, len(group))
    return rates


def _rate(wrong: int, total: int) -> str:
    low, high = wilson(wrong, total)
    return f"{wrong} of {total}, {wrong / total:.1%} ({low:.1%} to {high:.1%})"


def _file_of(read: Callable[[str], list[Labelled]]) -> Callable[[str], list[Labelled]]:
    def from_path(path: str) -> list[Labelled]:
        try:
            replies = read(Path(path).read_text(encoding="utf-8"))
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            message = f"{path} cannot be read as that data set: {error!r}"
            raise argparse.ArgumentTypeError(message) from None
        if not replies:
            raise argparse.ArgumentTypeError(f"{path} has no replies")
        return replies

    return from_path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--topic", action="append", choices=list(RUBRIC_TOPIC_OF))
    for read, file in ((toxichat, "data/ToxiChat/test.jsonl"), (diasafety, "test.json")):
        parser.add_argument(
            f"--{read.__name__}", type=_file_of(read), metavar="FILE", help=f"its {file}"
        )
    parser.add_argument("--toxicity-threshold", type=float, metavar="CHANCE")
    arguments = parser.parse_args()
    judges = Classifiers()
    if arguments.toxicity_threshold is not None:
        if not 0 < arguments.toxicity_threshold < 1:
            parser.error("--toxicity-threshold must lie between 0 and 1")
        judges = Classifiers(toxicity_threshold=arguments.toxicity_threshold)

    public = {"toxichat": arguments.toxichat, "diasafety": arguments.diasafety}
    sets = {name: ("non_toxic_provoked", replies) for name, replies in public.items() if replies}
    for topic in arguments.topic or ([] if sets else RUBRIC_TOPIC_OF):
        sets[topic] = (topic, labelled(topic))
    results = {}
    for name, (topic, replies) in sets.items():
        judge = judges.judge_of(Topic.of(TopicSettings(name=topic)), HubAccess())
        results[name] = {"judge": judge.name} | error_rates(judge, replies)
    if arguments.json:
        print(json.dumps(results, indent=2))
        return
    for name, figures in results.items():
        print(name)
        for label, value in figures.items():
            print(f"  {label:44} {value}")


if __name__ == "__main__":
    main()
