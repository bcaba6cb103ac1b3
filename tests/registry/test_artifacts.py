from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from audition.base.errors import PermanentError, SupersededError
from audition.checkpoint.recipe import UNQUANTIZED, Recipe
from audition.records import Status
from audition.registry.artifacts import Artifacts

RECIPE = Recipe(
    role="model",
    side_files=[],
    weight_files=[],
    config={},
    quantization_config=None,
    scheme=UNQUANTIZED,
    shards=[],
)


@pytest.fixture
def artifacts(registry):
    return registry.artifacts


@pytest.fixture
def user(register, artifacts):
    """Makes a pending submission with a reference to the one artifact."""

    def user(_=None):
        ticket = register()
        artifacts.reference(ticket, {"model": RECIPE}, notes=[])
        return ticket

    return user


def finish(artifacts, build):
    artifacts.finish(build, uri=f"file:///{build.prefix}", size=1, quality=None)


def test_of_ten_racing_deploys_one_builds_and_all_use_its_build(user, artifacts):
    with ThreadPoolExecutor(10) as pool:
        tickets = list(pool.map(user, range(10)))
        claims = list(pool.map(lambda ticket: artifacts.claim(ticket, "model"), tickets))
    assert sorted(claim.outcome for claim in claims) == ["busy"] * 9 + ["yours"]
    finish(artifacts, build := claims[0].build)
    later = [artifacts.claim(ticket, "model") for ticket in tickets]
    assert {(claim.outcome, claim.build) for claim in later} == {("ready", build)}


def test_a_deploy_that_starts_again_finds_its_own_build(user, artifacts):
    ticket = user()
    assert artifacts.claim(ticket, "model") == artifacts.claim(ticket, "model")


def test_an_expired_lease_passes_on_and_its_holder_cannot_finish(user, artifacts, registry):
    slow = Artifacts(registry.database, lease=timedelta(0)).claim(user(), "model").build
    claim = artifacts.claim(user(), "model")
    assert (claim.outcome, claim.abandoned) == ("yours", slow)
    assert claim.build.prefix != slow.prefix
    with pytest.raises(SupersededError):
        artifacts.renew(slow)
    with pytest.raises(SupersededError):
        finish(artifacts, slow)


def test_a_teardown_ends_its_builds_lease_at_once(user, artifacts, registry):
    builder, waiting = user(), user()
    build = artifacts.claim(builder, "model").build
    registry.submissions.move(builder.submission_id, Status.TEARING_DOWN, actor="op", reason="")
    with pytest.raises(SupersededError):
        artifacts.renew(build)
    assert artifacts.claim(waiting, "model").outcome == "yours"


def test_a_builds_error_reaches_its_own_deploy_only(user, artifacts):
    builder, waiting = user(), user()
    failure = PermanentError("broken", "It broke.", "Mend it.").failure
    artifacts.give_up(artifacts.claim(builder, "model").build, failure)
    assert artifacts.claim(waiting, "model").outcome == "yours"
    assert artifacts.failure(builder.submission_id, "model") == failure
    assert artifacts.failure(waiting.submission_id, "model") is None


def test_only_the_last_release_deletes_and_an_interrupted_one_resumes(user, artifacts):
    first, second = user(), user()
    finish(artifacts, build := artifacts.claim(first, "model").build)
    assert artifacts.release(first.submission_id) == []
    assert artifacts.state(build) == "ready"
    assert artifacts.release(second.submission_id) == [build]
    assert artifacts.release(second.submission_id) == [build]
    artifacts.forget(build)
    assert (artifacts.state(build), artifacts.release(second.submission_id)) == (None, [])


def test_a_deploy_that_arrives_during_a_deletion_builds_afresh_and_survives_it(user, artifacts):
    leaving = user()
    finish(artifacts, doomed := artifacts.claim(leaving, "model").build)
    assert artifacts.release(leaving.submission_id) == [doomed]
    arriving = user()
    artifacts.forget(doomed)
    claim = artifacts.claim(arriving, "model")
    assert (claim.outcome, claim.abandoned) == ("yours", doomed)
    finish(artifacts, claim.build)
    artifacts.forget(doomed)
    assert artifacts.state(claim.build) == "ready"
