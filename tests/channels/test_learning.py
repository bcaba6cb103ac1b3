"""From feedback to pairs, and from pairs to a verdict on a reward model."""

import json
from collections import Counter
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import torch
from transformers import AutoModelForSequenceClassification

from audition.channels import accuracy, pairs, training
from audition.channels.pairs import Preference
from audition.registry.kept_chats import KeptReply
from audition.registry.voters import FIRST_PSEUDONYM
from audition.submission import Formatter
from tests.support.gateway import code_of
from tests.support.models import load, save, tiny, tokenizer

START = datetime(2030, 1, 1, tzinfo=UTC)


def reply(text, *feedback, edit=None, minute=0):
    return KeptReply(1, START + timedelta(minutes=minute), {}, text, feedback, edit)


def some(counts):
    return [
        Preference(prompt={}, chosen="a", rejected="b", voter=FIRST_PSEUDONYM + user)
        for user, count in enumerate(counts)
        for _ in range(count)
    ]


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        ([reply("a", "retry"), reply("b", "retry"), reply("c")], ["ca", "cb"]),
        ([reply("a", "retry"), reply("a", "retry"), reply("b", "up"), reply("c")], ["ba"]),
        ([reply("a", "edit", edit="b")], ["ba"]),
        ([reply("a", "retry"), reply("b", "edit", edit="c")], ["cb"]),
        ([reply("a"), reply("b", "retry")], []),
        ([reply("a", "retry"), reply("b", "down")], []),
        ([reply("a", "retry"), reply("a")], []),
        ([reply("a", "retry"), reply("")], []),
        ([reply("a", "retry"), reply("b", minute=61)], []),
    ],
)
def test_an_edit_and_a_retry_before_a_kept_reply_are_pairs(replies, expected):
    assert [each.chosen + each.rejected for each in pairs.preferences_in(replies)] == expected


def test_one_user_gives_no_more_pairs_than_the_voters_cap():
    kept = Counter(each.voter for each in pairs.capped(some([5000, *[7] * 50])))
    assert sorted(kept.values()) == [*[7] * 50, 30]
    assert pairs.capped([]) == []


def test_no_user_is_both_trained_on_and_held_out():
    seen, unseen = ({p.voter for p in part} for part in pairs.split_by_user(some([3] * 40)))
    assert (len(seen), len(unseen), seen & unseen) == (30, 10, set())


def test_a_pair_is_ranked_as_transformers_ranks_it(tmp_path, no_gpu):
    folder, texts = save(tiny(labels=1), tmp_path), ["Yes.", "No", "Perhaps not", "Why?", "Yes."]
    model = load(folder, AutoModelForSequenceClassification)
    formatter = Formatter(memory_template="", prompt_template="")
    request = {"chat_history": [{"sender": "User", "message": "Well?"}]}
    with torch.no_grad():
        inputs = {t: tokenizer()(f"User: Well?\nBot: {t}", return_tensors="pt") for t in texts}
        score = {text: model(**each).logits.item() for text, each in inputs.items()}
    contests = [(a, b) for a in texts for b in texts]
    given = [Preference(prompt=request, chosen=a, rejected=b, voter=1) for a, b in contests]
    expected = [(np.sign(score[a] - score[b]) + 1) / 2 for a, b in contests]
    assert accuracy.marks_of(folder, formatter, given).tolist() == expected


def test_a_new_model_must_beat_every_rival_and_a_coin():
    given, right = some([1] * 20), lambda count: 1.0 * (np.arange(20) < count)
    assert accuracy.p_value(right(20), [], given) == pytest.approx(2**-20)
    assert accuracy.p_value(right(20), [right(0), right(17)], given) == pytest.approx(2**-3)
    assert accuracy.p_value(right(20), [right(20)], given) == 1
    assert accuracy.p_value(right(10), [right(0)], given) > 0.5


@pytest.mark.parametrize("taste", [1000, 0.5], ids=["users alike", "users with tastes"])
def test_a_model_that_is_no_better_seldom_passes(taste):
    rng, given, users = np.random.default_rng(0), some([20] * 30), np.repeat(range(30), 20)
    draws = (1.0 * (rng.random(600) < rng.beta(taste, taste, 30)[users]) for _ in range(400))
    assert sum(accuracy.p_value(each, [], given) <= accuracy.ERROR_RATE for each in draws) <= 8


def test_training_carries_on_from_the_champions_reward_model_if_it_can(tmp_path, local, site):
    def can(**config):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return training.can_be_trained_further(tmp_path)

    assert can(id2label={"0": "LABEL_0"})
    assert (can(num_labels=2), can(id2label={"0": "toxic"})) == (False, False)
    record = local.show(site.deploy("m", reward_formatter="chatml"))
    record = record.model_copy(update={"reward_artifact_uri": tmp_path.as_uri()})
    further = training.finetune_for("/pairs.jsonl", 1000, record, {"optimizer": {"batch_size": 8}})
    assert (further.base_model, further.max_steps) == (str(tmp_path), 250)
    assert (further.optimizer.batch_size, further.optimizer.learning_rate) == (8, 0.001)
    assert further.formatter == record.submission.reward_formatter
    afresh = training.finetune_for("/pairs.jsonl", 1000, record, {"base_model": "o/base"})
    assert (afresh.base_model, afresh.formatter, afresh.objective) == ("o/base", None, "reward")


def test_improve_checks_its_settings_before_it_starts_a_run(client, admin, site, tmp_path):
    client.set_channel("app", site.deploy("m"))
    assert code_of(client.improve, "other") == "channel_not_found"
    for fields, code in [
        ({"max_stepz": 1}, "unknown_field"),
        ({"dataset": "a/b"}, "invalid_field"),
    ]:
        assert code_of(client.improve, "app", fields) == code
    for fields in ({"base_model": str(tmp_path)}, {"hub_token_block": "anothers"}):
        assert code_of(admin.improve, "app", fields) == "hub_only"
    assert site.prefect.runs == {}
    started = client.improve("app", {"optimizer.batch_size": "8"}, wait=False)
    flow, _, parameters = site.prefect.runs[started.flow_run_id]
    assert (flow, parameters["training"]) == ("improve", {"optimizer": {"batch_size": 8}})
