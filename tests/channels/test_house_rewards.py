import shutil
from pathlib import Path

import pytest

from audition import Client
from audition.checkpoint.checking.house import House
from audition.checkpoint.checking.preflight import preflight
from audition.checkpoint.reading.source import HubAccess
from audition.registry.relocation import Relocation, relocate, source_folders
from audition.submission import read_source
from audition.submission.policy import Policy
from tests.support.gateway import code_of
from tests.support.models import save, tiny


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("house")
    models = {"model": tiny(), "first": tiny(labels=1), "second": tiny(labels=1, seed=1)}
    return {name: str(save(model, root / name)) for name, model in models.items()}


@pytest.fixture
def checked(site, hub, folders):
    def checked(policy=None, commits=None, operators=None, **changes):
        house = House(site.registry.house_rewards.get, operators or HubAccess())
        submission = read_source(folders["model"], changes).submission
        nobodys = HubAccess(hub.url, token=False)
        return preflight(submission, nobodys, policy or Policy(), house, commits=commits)

    return checked


def source_of(found):
    return found.recipes["reward"].files[0].location, found.commits["reward"]


def test_a_name_is_pinned_to_its_latest_version_like_a_commit(local, folders, checked):
    versions = [local.set_reward("warm", folders[n]).version for n in ("first", "first", "second")]
    assert versions == ["v1", "v1", "v2"]
    first, second = (
        (folders["first"], {"house:warm": "v1"}),
        (folders["second"], {"house:warm": "v2"}),
    )
    assert source_of(checked(reward_repo="house:warm")) == second
    assert source_of(checked(reward_repo="house:warm", reward_revision="v1")) == first
    assert source_of(checked(reward_repo="house:warm", commits={"reward": first[1]})) == first
    local.delete_reward("house:warm")
    assert (local.rewards(), local.set_reward("warm", folders["first"]).version) == ([], "v3")


def test_a_hub_repo_keeps_its_commit_and_is_read_with_the_operators_token(
    local, site, hub, folders, checked
):
    commit = hub.publish("house/private", Path(folders["first"]), token="the-token")
    site.prefect.blocks["audition-hub-credentials"] = {"endpoint": hub.url, "token": "the-token"}
    assert local.set_reward("warm", "house/private").commits == {"house/private": commit}
    hub.publish("house/private", Path(folders["second"]), token="the-token")
    found = checked(reward_repo="house:warm", operators=HubAccess(hub.url, "the-token"))
    assert {each.commit for each in found.recipes["reward"].files} == {commit}
    (listed,) = Client(site.url, site.key("dev-1")).rewards()
    assert (listed.name, "house/private" in listed.model_dump_json()) == ("warm", False)


def test_the_default_ranks_unless_a_submission_says_otherwise(local, site, folders, checked):
    local.set_reward("warm", folders["first"])
    policy = Policy(default_reward="warm")
    fitted = checked(policy).submission
    assert (fitted.reward_repo, fitted.generation_params.best_of) == ("house:warm", 8)
    assert checked(policy, best_of=1).submission.reward_repo is None
    assert source_of(checked(policy, reward_repo=folders["second"]))[0] == folders["second"]
    site.prefect.blocks["audition-policy"] = {"default_reward": "house:warm"}
    assert local.check(folders["model"]).submission.reward_repo == "house:warm"
    assert code_of(local.delete_reward, "warm") == "wrong_status"


def test_a_default_that_has_no_such_name_is_refused(home):
    assert code_of(Client().set_config, {"policy.default_reward": "wram"}) == "reward_not_found"


def test_mistakes_are_refused_with_their_cause(local, folders):
    assert code_of(local.set_reward, "Warm!", folders["first"]) == "invalid_field"
    assert code_of(local.set_reward, "warm", folders["model"]) == "not_a_reward_model"
    assert code_of(local.delete_reward, "warm") == "reward_not_found"
    local.set_reward("warm", folders["first"])
    for changes, code in [
        ({"reward_repo": "house:cold"}, "reward_not_found"),
        ({"reward_repo": "house:warm", "reward_revision": "v9"}, "revision_not_found"),
        ({"reward_repo": "house:../x"}, "invalid_repo"),
        ({"model_repo": "house:warm"}, "invalid_repo"),
    ]:
        assert [each.code for each in local.check(folders["model"], **changes).problems] == [code]


def test_a_name_without_its_prefix_is_pointed_to_it(local, folders, checked):
    local.set_reward("warm", folders["first"])
    (named,), (other,) = (checked(reward_repo=name).problems for name in ("warm", "cold"))
    assert (named.code, other.code) == ("repo_not_found",) * 2
    assert ("`house:warm`" in named.fix, "house:" in other.fix) == (True, False)


def test_a_backup_takes_a_named_models_place_along(registry, tmp_path):
    registry.house_rewards.add("warm", "/old/artifacts/finetunes/models/x", {})
    assert source_folders(registry.database) == {"/old/artifacts/finetunes/models/x"}
    relocate(registry.database, Relocation(tmp_path, "artifacts", {"/old": "."}))
    assert registry.house_rewards.get("warm").location == f"{tmp_path}/artifacts/finetunes/models/x"


def test_a_submitter_is_not_told_where_a_named_model_lies(local, checked, tmp_path):
    folder = save(tiny(labels=1), tmp_path / "secret")
    local.set_reward("warm", folder)
    (folder / "model.safetensors").unlink()
    damaged = checked(reward_repo="house:warm").problems
    shutil.rmtree(folder)
    problems = damaged + checked(reward_repo="house:warm").problems
    assert [("house:warm" in p.message, "secret" in p.message) for p in problems] == [(1, 0)] * 2
