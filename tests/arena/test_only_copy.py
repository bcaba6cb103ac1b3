from functools import partial

import pytest

from audition.arena.only_copy import only_copy
from audition.checkpoint.reading.source import HubAccess
from audition.submission import Submission
from tests.registry.test_artifacts import RECIPE, finish
from tests.support.models import save, tiny


@pytest.fixture
def why_kept(registry, hub):
    return partial(only_copy, registry, lambda block, remote: HubAccess(hub.url, block or False))


def stored(registry, repo, commit=None, **fields):
    ticket = registry.submissions.register(Submission(model_repo=repo, **fields), actor="me")
    registry.artifacts.reference(ticket, {"model": RECIPE}, commits={"model": {repo: commit}})
    finish(registry.artifacts, registry.artifacts.claim(ticket, "model").build)
    return ticket.submission_id


def test_weights_can_be_made_again_only_while_the_hub_has_the_pinned_commit(
    registry, hub, why_kept, tmp_path
):
    hub.repos.pop("copy/model", None)
    commit = hub.publish("copy/model", save(tiny(), tmp_path / "a"), token="the-token")
    model = stored(registry, "copy/model", commit, hub_token_block="the-token")
    hub.publish("copy/model", save(tiny(seed=1), tmp_path / "b"))
    assert why_kept(model) is None

    hub.faults["copy/model", None] = [503]
    assert "hub_unavailable" in why_kept(model)
    del hub.repos["copy/model"].commits[commit]
    assert "revision_not_found" in why_kept(model)
    hub.repos["copy/model"].token = "another"
    assert "repo_not_found" in why_kept(model)


@pytest.mark.parametrize("place", ["/models/mine", "s3://bucket/artifacts/finetunes/models/mine"])
def test_a_folder_or_a_fine_tune_is_never_a_second_copy(registry, why_kept, place):
    assert "may be the only copy" in why_kept(stored(registry, place))


def test_a_submission_that_stored_nothing_has_nothing_to_lose(registry, why_kept):
    ticket = registry.submissions.register(Submission(model_repo="/models/gone"), actor="me")
    assert why_kept(ticket.submission_id) is None


def test_a_named_reward_model_is_no_only_copy_while_it_has_its_name(registry, why_kept):
    registry.house_rewards.add("warm", "/a/folder", {})
    submission = Submission(model_repo="o/m", reward_repo="house:warm")
    ticket = registry.submissions.register(submission, actor="me")
    registry.artifacts.reference(ticket, {"reward": RECIPE}, commits={})
    finish(registry.artifacts, registry.artifacts.claim(ticket, "reward").build)
    assert why_kept(ticket.submission_id) is None
    registry.house_rewards.delete("warm")
    assert "house:warm has lost its name" in why_kept(ticket.submission_id)
