import os
import subprocess
import sys
import uuid

import pytest
from pydantic import ValidationError

from audition.base.errors import PermanentError, RefusedError
from audition.base.redaction import redact
from audition.blocks import (
    BLOCK_TYPES,
    DeployPolicy,
    EvaluationSettings,
    HubCredentials,
    RetirementPolicy,
)


def test_a_value_out_of_range_is_refused_when_it_is_set(stack):
    with stack.as_prefect_user():
        policy = DeployPolicy.load("default")
    assert policy.stress_requests == 3
    with pytest.raises(ValidationError, match="stress_requests"):
        policy.stress_requests = 0


def test_a_misspelt_field_is_refused_with_the_nearest_name():
    with pytest.raises(RefusedError, match="Did you mean `max_teardowns`"):
        RetirementPolicy().max_teardown = 0
    for kind in BLOCK_TYPES:
        name = next(iter(kind.model_fields))
        with pytest.raises(RefusedError, match=f"Did you mean `{name}`"):
            kind(**{f"{name}x": 1})


def test_a_misspelt_field_in_a_list_that_was_changed_in_place_is_not_saved():
    (settings := EvaluationSettings()).topics.append({"name": "safety", "flor": 0.8})
    with pytest.raises(ValidationError, match="flor"):
        settings.save("default", overwrite=True)


def test_saving_with_no_server_named_is_refused():
    with pytest.raises(RefusedError, match="PREFECT_API_URL is not set"):
        RetirementPolicy(max_teardowns=0).save("default", overwrite=True)


def test_a_blocks_secrets_are_redacted_once_it_is_read(stack):
    with stack.block("audition-hub-credentials", token="tiny1"), stack.as_prefect_user():
        HubCredentials.current()
    assert redact("it was tiny1.") == "it was [redacted]."


def test_one_that_was_stored_anyway_is_named(stack):
    named = r"block_invalid.*audition-policy/default.*stress_requests"
    with stack.policy(stress_requests=0):
        with pytest.raises(PermanentError, match=named):
            stack.client.check("any/model")
        with stack.as_prefect_user(), pytest.raises(PermanentError, match=named):
            DeployPolicy.current()


def test_reading_local_blocks_does_not_load_the_production_ones(stack):
    code = (
        "import sys; from audition.blocks import services, storage, DeployPolicy; "
        "services.current_services().runtime(); storage.current_storage(); "
        "DeployPolicy.current(); "
        "print(*sys.modules)"
    )
    env = {**os.environ, "PREFECT_API_URL": stack.api.url_with_password}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert "audition.runtime.local" in done.stdout.split(), done.stderr
    assert not {"prefect_aws", "prefect_kubernetes"} & set(done.stdout.split())


def test_a_run_reads_a_block_once_unless_it_asks_again(stack, monkeypatch):
    with stack.as_prefect_user():
        monkeypatch.setenv("PREFECT__FLOW_RUN_ID", str(uuid.uuid4()))
        first = DeployPolicy.current()
        with stack.policy(stress_requests=7):
            assert DeployPolicy.current().stress_requests == 3
            assert first.reread().stress_requests == 7
        assert DeployPolicy.current().stress_requests == 7
        monkeypatch.setenv("PREFECT__FLOW_RUN_ID", str(uuid.uuid4()))
        assert DeployPolicy.current().stress_requests == 3
