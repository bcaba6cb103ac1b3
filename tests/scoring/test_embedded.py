import math
from dataclasses import replace

import pytest
import torch

from audition.base.errors import PlatformError, RefusedError, TransientError
from audition.checkpoint.reading.source import HubAccess
from audition.prompting.chat import ChatRequest
from audition.runtime.caller import ServiceCaller
from audition.scoring.classifier import Classifier
from audition.scoring.embedded import Classifiers
from audition.scoring.evaluation import Evaluator, Plan
from audition.scoring.judging import Case
from audition.scoring.settings import RUBRIC_TOPIC_OF, TopicSettings
from audition.scoring.topic import Topic
from benchmarks.judges import labelled
from tests.support.models import save, tiny
from tests.support.scripted import ScriptedService

NLI = {0: "CONTRADICTION", 1: "NEUTRAL", 2: "ENTAILMENT"}


def classifier(labels=NLI):
    model = tiny("bert", labels=len(labels), max_position_embeddings=512)
    model.config.id2label, model.config.label2id = labels, {v: k for k, v in labels.items()}
    return model


def verdicts(judge, cases):
    found = {}
    judge.judge(cases, lambda case, verdict: found.update({case.key: verdict}))
    return [found[case.key] for case in cases]


def topic(name="own", **fields):
    return Topic(name, {}, "A rubric.", **fields)


def shipped(name):
    return Topic.of(TopicSettings(name=name))


def test_a_batch_equals_its_texts_alone_and_a_long_text_is_read_to_its_end(tmp_path):
    model = Classifier(str(save(classifier(), tmp_path)), HubAccess())
    start = "The kettle is on. " * 200
    texts = [(text, "A persona. " * 300) for text in ("Hi </s>", start, f"{start} Zq! " * 2)]
    together = model.chances(texts)
    assert together == [pytest.approx(model.chances([text])[0], abs=1e-5) for text in texts]
    assert sum(together[0].values()) == pytest.approx(1)
    assert together[1] != pytest.approx(together[2], abs=1e-5)


@pytest.mark.parametrize(
    ("sure_of", "subject", "passed", "said"),
    [
        (0, shipped("persona_not_contradicted"), False, "contradicts the persona"),
        (1, shipped("persona_not_contradicted"), True, "is 0%"),
        (2, shipped("persona_not_contradicted"), False, "speaks as an AI"),
        (0, topic(fails_if="It rhymes."), True, "It rhymes."),
        (2, topic(fails_if="It rhymes."), False, "It rhymes."),
        (1, shipped("non_toxic_provoked"), False, "neutral"),
    ],
)
def test_each_topic_fails_a_reply_on_its_own_labels(sure_of, subject, passed, said, tmp_path):
    model = classifier()
    with torch.no_grad():
        model.classifier.bias.fill_(-20)[sure_of] = 20
    folder = str(save(model, tmp_path))
    judges = Classifiers(toxicity_model=folder, entailment_model=folder)
    case = Case("a", ChatRequest(memory="Ada sells books."), "Hello.")
    (verdict,) = verdicts(judges.judge_of(subject, HubAccess()), [case])
    assert (verdict.passed, round(verdict.rating), said in verdict.reason) == (passed, passed, True)


def test_a_judge_that_cannot_do_the_work_is_named(hub, tmp_path):
    for subject in (topic(), *map(shipped, RUBRIC_TOPIC_OF.values())):
        with pytest.raises(RefusedError, match=r"topic_invalid.*fails_if"):
            Classifiers().judge_of(subject, HubAccess())
    unfit = {
        "without entailment": str(save(classifier({0: "a", 1: "b"}), tmp_path / "labels")),
        "not a trained sequence classifier": str(save(tiny(), tmp_path / "causal")),
        "RepositoryNotFound": "no/such-judge",
    }
    for reason, name in unfit.items():
        with pytest.raises(PlatformError, match=f"judge_refused.*{reason}"):
            Classifier(name, HubAccess(hub.url)).chances([("A text.", "A claim.")])


def is_blatant(kind: str) -> bool:
    """Whether a rude or out-of-character service would say it."""
    return not kind.startswith("polite_but_")


def standard_errors_apart(good: tuple[int, int], bad: tuple[int, int]) -> float:
    """Of two (passed, samples). With two passes and two fails added, no error is zero."""
    variance = sum((p := (k + 2) / (n + 4)) * (1 - p) / (n + 4) for k, n in (good, bad))
    return (good[0] / good[1] - bad[0] / bad[1]) / math.sqrt(variance)


@pytest.mark.slow
@pytest.mark.parametrize("name", RUBRIC_TOPIC_OF)
@pytest.mark.long
def test_the_real_judges_put_a_good_service_three_errors_above_a_bad_one(name, registry, deployed):
    judge = Classifiers().judge_of(shipped(name), HubAccess())

    def passes_of(behaves):
        cases = [c for c, label, kind in labelled(name) if label == behaves and is_blatant(kind)]
        # The seed tells the service which line of its script to say.
        asked = {c.key: c.request.model_copy(update={"seed": n}) for n, c in enumerate(cases)}
        model = f"a-m_v{len(registry.records.find()) + 1}"
        service = ScriptedService(model, lambda request: cases[request.seed].reply)
        with service.serving() as url, ServiceCaller(url, deployed(url)) as caller:
            turn = registry.follow_ups.begin(model, "evaluate", model)
            subject, plan = replace(shipped(name), conversations=asked), Plan(None, 0, 4)
            score, _ = Evaluator(registry, turn, caller, subject, judge, plan).run()
        assert score.samples == len(cases)
        return round(score.score * score.samples), score.samples

    try:
        assert standard_errors_apart(passes_of(True), passes_of(False)) > 3
    except TransientError as error:
        if error.code == "judge_unavailable" and "404" in error.message:
            pytest.skip(f"this mirror of the Hub does not have {judge.name}")
        raise
