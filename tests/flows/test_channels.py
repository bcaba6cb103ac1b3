"""Channels on the real embedded stack, with tiny models and simulated users."""

import random
import statistics
from contextlib import suppress

import pytest

from audition import AuditionError, Client
from audition.setup.local import declared_deployments, with_saved_schedules
from audition.storage.folder import remove_folder
from tests.support.app_users import OPENINGS, SteadyLoad, Users, app_on
from tests.support.gateway import code_of
from tests.support.stack import eventually

pytestmark = pytest.mark.slow

TRAINING = {"base_model": "channel/base", "optimizer.learning_rate": 0.005, "max_steps": 150}


@pytest.fixture
def deploy(stack, publish, leaves_nothing):
    """Submits a tiny model as a developer does. Afterwards, the channel and all it made go."""
    stack.client.up()
    developer = Client(stack.client.gateway_url, stack.client.create_key("channel-dev").key)

    def deploy(*repos, **settings):
        for repo in repos:
            publish(repo)
        started = [developer.deploy(repo, quantization="none", **settings) for repo in repos]
        return [stack.client.wait(record).submission_id for record in started]

    rates = {"voter_requests_per_minute": 10**6, "user_battles_per_minute": 1000}
    with stack.block("audition-gateway", **rates):
        yield deploy
    for delete, name in (
        (stack.client.delete_channel, "app"),
        (stack.client.delete_reward, "app-improved"),
    ):
        with suppress(AuditionError):
            delete(name)
    remove_folder(stack.home / "artifacts/finetunes")


def events(stack):
    found = stack.post("/events/filter", {"filter": {"event": {"prefix": ["audition.channel."]}}})
    return {each["event"].removeprefix("audition.channel.") for each in found["events"]}


@pytest.mark.long
def test_under_load_no_request_fails_for_a_kill_a_swap_or_a_rollback(stack, deploy):
    client = stack.client
    first, second, spare = deploy("channel/first", "channel/second", "channel/spare")
    stack.cli("channel", "set", "app", first, "--fallback", spare)
    key = client.create_key("shop", "app").key
    with (
        stack.second_gateway() as replica,
        SteadyLoad([client.gateway_url, replica], key, "app").running() as load,
    ):
        load.until_all_get(first)
        with stack.unsupervised():
            (service,) = stack.services(first)
            service.kill()
            load.until_all_get(spare)
        load.until_all_get(first)  # The supervisor has brought it back.
        client.set_channel("app", second)
        load.until_all_get(second)
        client.rollback_channel("app")
        client.teardown(second)
        load.until_all_get(first)
    assert (load.failures, set(load.answers)) == ([], {first, second, spare})
    assert code_of(client.teardown, spare) == "in_channel"
    eventually(
        lambda: {t.submission_id: t.replies for t in client.channel("app").traffic} == load.answers
    )
    eventually(lambda: {"set", "rolled_back"} <= events(stack))


def test_a_schedule_for_improve_keeps_its_channel_when_the_stack_restarts(stack):
    path = f"/deployments/{stack.api.deployment('improve')['id']}/schedules"
    weekly = {"schedule": {"cron": "0 3 * * 1"}, "active": False, "parameters": {"channel": "app"}}
    stack.post(path, [weekly])
    with stack.as_prefect_user():
        (declared,) = (each for each in declared_deployments() if each.name == "improve")
        with_saved_schedules(declared).apply()
    (kept,) = stack.api.deployment("improve")["schedules"]
    stack.api.call("DELETE", f"{path}/{kept['id']}")
    assert kept["parameters"] == {"channel": "app"}


@pytest.fixture
def champion(stack, deploy, publish):
    publish("channel/base")
    (model,) = deploy("channel/champion", max_output_tokens=3, top_k=4, stopping_words=[])
    stack.client.set_channel("app", model, auto_promote=True, keep_chats=True)
    return model


def test_users_pairs_train_a_challenger_that_wins_the_arena_and_is_promoted(stack, champion):
    client = stack.client
    early = stack.cli("improve", "app")
    assert (early["pairs"], early["submission_id"], early["error"]) == (0, None, None)
    samples = [client.chat(champion, said, seed=n) for n, said in enumerate(OPENINGS * 2)]
    usual = statistics.median(len(each.model_output.strip()) for each in samples)
    users = Users(app_on(stack), likes=lambda text: len(text) > usual)
    # About 150 held-out pairs. With 50, a real gain is now and then not proven.
    liked_before = users.chat("app", 1000)

    changes = [f"--set={name}={value}" for name, value in TRAINING.items()]
    result = stack.cli("improve", "app", "--no-follow-ups", *changes)
    assert (result["accuracy_before"], result["status"]) == (0.5, "deployed"), result
    assert result["accuracy_after"] > 0.65
    challenger = client.show(result["submission_id"])
    assert (challenger.commit, challenger.reward_commit) == (client.show(champion).commit, "v1")
    assert stack.registry.submissions.is_remote(challenger.submission_id)
    assert list(stack.home.rglob("train.jsonl")) == []

    for _ in range(4):
        users.vote(110)
        client.auto_deactivate()  # As its schedule does.
        if (channel := client.channel("app")).fallback:
            break
    assert (channel.champion, channel.fallback) == (challenger.submission_id, champion)
    assert channel.history[-1].evidence.is_proven
    eventually(lambda: "promoted" in events(stack))
    eventually(lambda: client.channel_chat("app", "Hi").submission_id == channel.champion)
    assert users.chat("app", 80) > liked_before + 0.15


@pytest.mark.long
def test_a_cancelled_run_leaves_no_chat_and_users_who_choose_at_random_get_no_challenger(
    stack, champion
):
    choices, known = random.Random(0), len(stack.client.names())
    Users(app_on(stack), likes=lambda _: choices.random() < 0.5).chat("app", 200)
    refused = stack.cli("improve", "app", "--set", "base_model=channel/absent", status=2)
    assert refused["error"]["code"] == "repo_not_found"
    stack.client.improve("app", TRAINING | {"max_steps": 10**6}, wait=False)
    eventually(lambda: list(stack.home.rglob("train.arrow")))
    (cancelled,) = stack.cli("cancel", "app", "--flow", "improve")
    assert cancelled["error"]["code"] == "cancelled"
    eventually(lambda: not [*stack.home.rglob("train.arrow"), *stack.home.rglob("train.jsonl")])
    remove_folder(stack.home / "artifacts/finetunes")

    result = stack.client.improve("app", TRAINING | {"max_steps": 60})
    assert (result.error, result.submission_id, result.pairs > 40) == (None, None, True), result
    assert "not proven better" in result.reason
    assert (len(stack.client.names()), stack.client.rewards()) == (known, [])
    assert [
        path for path in (stack.home / "artifacts/finetunes").rglob("*") if path.is_file()
    ] == []
