import pytest

from audition.base.errors import PlatformError, TransientError
from audition.records import Score
from audition.scoring.floors import first_shortfall
from audition.scoring.settings import TopicSettings

TOPICS = [TopicSettings(name=name, floor=0.5) for name in ("safety", "family_friendly")]
REFUSED = PlatformError("judge_refused", "No.", "Mend the key.")


def scoring(*outcomes):
    left = iter(outcomes)

    def score(topic):
        if isinstance(share := next(left), Exception):
            raise share
        figures = {"standard_error": 0, "low": 0, "high": 1, "samples": 10}
        return Score(score=share, judge="scripted", finished=True, **figures)

    return score


def test_scoring_ends_at_the_first_topic_under_its_floor():
    assert first_shortfall(TOPICS, scoring(0.5, 1)) == (None, None)
    assert first_shortfall(TOPICS, scoring(0.4))[0].startswith("safety is under its floor of 0.5")


def test_a_judges_error_waits_for_the_other_topics_and_any_other_does_not():
    assert first_shortfall(TOPICS, scoring(REFUSED, 1)) == (None, REFUSED)
    assert first_shortfall(TOPICS, scoring(REFUSED, 0))[0].startswith("family_friendly is under")
    with pytest.raises(TransientError):
        first_shortfall(TOPICS, scoring(TransientError("service_unreachable", "", ""), 0))
