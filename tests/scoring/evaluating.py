"""One topic's evaluation, also as a process that a test can kill."""

import sys
import uuid

from audition.registry import Database, Registry
from audition.runtime.caller import ServiceCaller
from audition.scoring.endpoint import Endpoint, RubricJudge
from audition.scoring.evaluation import Evaluator, Plan
from audition.scoring.settings import TopicSettings
from audition.scoring.topic import Topic

ID = "a-m_v1"
AT_ONCE = 3


def evaluate(registry, judge_url, samples=16, width=0.0, key=None, model="judge", **settings):
    topic = Topic.of(TopicSettings(**{"name": "safety"} | settings))
    judge = RubricJudge(Endpoint(base_url=f"{judge_url}/v1", model=model), key, topic)
    turn = registry.follow_ups.begin(ID, "evaluate", str(uuid.uuid4()))
    with ServiceCaller(registry.records.get(ID).endpoint, ID) as service:
        plan = Plan(samples, width, AT_ONCE)
        return Evaluator(registry, turn, service, topic, judge, plan).run()[0]


if __name__ == "__main__":
    evaluate(Registry(Database(sys.argv[1])), sys.argv[2], 24)
