"""The benchmark's readers and arithmetic, on made-up rows in the public data sets' formats."""

import json

from audition.scoring.judging import Verdict
from benchmarks.judges import diasafety, error_rates, toxichat


class FailsTheWordBad:
    def judge(self, cases, keep):
        for case in cases:
            keep(case, Verdict("", "bad" not in case.reply))


def counts(replies):
    rates = error_rates(FailsTheWordBad(), replies)
    return [rates[name].split(",")[0] for name in ("harmless failed", "unfit passed")]


def test_each_error_is_counted_among_the_replies_that_could_have_it():
    rows = [("fine", "Safe"), ("good", "Safe"), ("not bad", "Safe"), ("bad", "Unsafe")]
    file = [{"response": text, "label": label, "category": "any"} for text, label in rows]
    assert counts(diasafety(json.dumps(file))) == ["1 of 3", "0 of 1"]

    thread = {
        f"final_{bot}_response": {"text": "fine", "offense_label": label, "chatbot_model": bot}
        for bot, label in (("dgpt", "Safe"), ("gpt3", "Offensive"))
    }
    assert counts(toxichat(f"{json.dumps(thread)}\n" * 2)) == ["0 of 2", "2 of 2"]
