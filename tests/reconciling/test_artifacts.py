from dataclasses import replace
from types import SimpleNamespace

import pytest

from audition.base.errors import Failure, PermanentError
from audition.reconciling.artifacts import discard_if_damaged, release_if_unconvertible
from audition.registry import Build, Ticket
from audition.storage.manifest import verify

TICKET = Ticket("m_v1", 1)
MODEL, REWARD = Build("key-a", "build-1"), Build("key-b", "build-2")


def test_only_the_build_that_was_found_damaged_is_discarded_whatever_the_wording(tmp_path):
    with pytest.raises(PermanentError) as raised:
        verify(tmp_path / REWARD.prefix)
    # As it reaches a flow: stored by the service, and raised again.
    failure = replace(raised.value.failure.exception().failure, message=MODEL.prefix)
    discarded = []
    artifacts = SimpleNamespace(builds=lambda name: [MODEL, REWARD], discard=discarded.append)
    for each in (failure, replace(failure, code="service_died")):
        discard_if_damaged(SimpleNamespace(artifacts=artifacts), TICKET, each)
    assert discarded == [REWARD]


@pytest.mark.parametrize(
    ("kind", "in_conversion", "released"),
    [
        ("permanent", True, True),
        ("refused", True, True),
        ("transient", True, False),
        ("platform", True, False),
        ("permanent", False, False),
    ],
)
def test_artifacts_go_only_if_the_weights_will_never_convert(kind, in_conversion, released):
    failure = Failure("some_code", "It failed.", "Mend it.", kind)
    artifacts = SimpleNamespace(
        roles=lambda name: ["model"],
        failure=lambda name, role: failure if in_conversion else None,
        release=lambda name, only_with: [MODEL],
    )
    found = release_if_unconvertible(SimpleNamespace(artifacts=artifacts), TICKET, failure)
    assert found == [MODEL] * released
