import os
import subprocess
import sys

import pytest
from pydantic import ValidationError

from audition.blocks import DeployPolicy
from audition.errors import PermanentError


def test_a_value_out_of_range_is_refused_when_it_is_set(stack):
    with stack.as_prefect_user():
        policy = DeployPolicy.load("default")
    assert policy.stress_requests == 3
    with pytest.raises(ValidationError, match="stress_requests"):
        policy.stress_requests = 0


def test_one_that_was_stored_anyway_is_named(stack):
    named = r"block_invalid.*audition-policy/default.*stress_requests"
    with stack.policy(stress_requests=0):
        with pytest.raises(PermanentError, match=named):
            stack.client.check("any/model")
        with stack.as_prefect_user(), pytest.raises(PermanentError, match=named):
            DeployPolicy.current()


def test_reading_local_blocks_does_not_load_the_production_ones(stack):
    code = (
        "import sys; from audition.blocks import current as c, DeployPolicy; "
        "c.current_services().runtime(); c.current_storage(); DeployPolicy.current(); "
        "print(*sys.modules)"
    )
    env = {**os.environ, "PREFECT_API_URL": stack.api.url}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert "audition.runtime.local" in done.stdout.split(), done.stderr
    assert not {"prefect_aws", "prefect_kubernetes"} & set(done.stdout.split())
