from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

from audition.base.errors import SupersededError
from audition.records import LoadLevel, Placement, Profile, Record, StageResult
from audition.registry import results, views
from audition.scoring.shares import tally
from audition.scoring.stress import stress_report

STRESS = stress_report([1.0, 2.0])
PLACEMENT = Placement(gpu_class="L4", gpu_count=2, bytes_per_gpu=10**9, engine_share=0.9)
PROFILE = Profile(
    levels=[LoadLevel(concurrency=1, throughput=2, mean=0.5, p50=0.5, p90=0.6, requests=8)],
    latency_target=3.7,
    throughput_at_target=None,
    timestamp=datetime(2026, 1, 1, tzinfo=UTC),
)


class WordCount(StageResult):
    words: int

    def summary(self):
        return f"{self.words} words"


class CountedRecord(Record):
    word_count: WordCount | None = None


def test_a_new_field_of_the_record_is_stored_and_shown_with_no_other_change(
    registry, register, monkeypatch
):
    ticket = register()
    with monkeypatch.context() as patch:
        for module in (results, views):
            patch.setattr(module, "Record", CountedRecord)
        registry.results.save(ticket, "word_count", WordCount(words=3))
        (record,) = registry.records.find()
    assert record.to_dict()["word_count"] == {"words": 3}
    assert record.summary()["word count"] == "3 words"
    assert "word_count" not in registry.records.get(ticket.submission_id).to_dict()


def test_a_result_is_replaced_or_removed(registry, register):
    ticket = register()
    for value in (stress_report([9.0]), STRESS, None):
        registry.results.save(ticket, "stress", value)
        assert registry.records.get(ticket.submission_id).stress == value


def test_a_redeploy_clears_the_deploys_results_and_keeps_the_follow_ups(registry, register):
    ticket, other, score = register(), register(), tally([], "judge")
    name = ticket.submission_id
    for each in (ticket, other):
        registry.results.save(each, "stress", STRESS)
    registry.results.save(ticket, "placement", PLACEMENT)
    registry.submissions.succeed(ticket, "http://127.0.0.1:1", actor="flow")
    registry.results.save(registry.follow_ups.begin(name, "profile", "a"), "profile", PROFILE)
    lease = registry.follow_ups.begin(name, "evaluate", "b")
    registry.results.save(lease, "scores", score, key="safety")
    assert registry.records.get(name).summary()["GPUs"] == "2 x L4, needs 1 GB of each"

    registry.submissions.reopen(name, actor="me")
    for lapsed in (ticket, lease):
        with pytest.raises(SupersededError):
            registry.results.save(lapsed, "stress", STRESS)
    record = registry.records.get(name)
    assert (record.stress, record.placement) == (None, None)
    assert (record.profile, record.scores) == (PROFILE, {"safety": score})
    assert registry.records.get(other.submission_id).stress == STRESS


@pytest.mark.parametrize(("field", "key"), [("stres", ""), ("profile", ""), ("stress", "a")])
def test_a_value_that_fits_no_field_is_not_stored(registry, register, field, key):
    with pytest.raises((KeyError, ValueError)):
        registry.results.save(register(), field, STRESS, key=key)
    assert registry.records.find()[0].stress is None


def test_listing_takes_as_many_queries_for_many_as_for_one(registry, register):
    def queries_with(more):
        for _ in range(more):
            registry.results.save(register(), "stress", STRESS)
        seen = []

        def note(*call):
            seen.append(call)

        sa.event.listen(sa.Engine, "before_cursor_execute", note)
        try:
            registry.records.find()
        finally:
            sa.event.remove(sa.Engine, "before_cursor_execute", note)
        return len(seen)

    assert queries_with(1) == queries_with(4) > 0
