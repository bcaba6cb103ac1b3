import importlib
import inspect
import pkgutil
import subprocess
import sys

import pytest
from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import TerminationSignal

import audition.tasks
from audition.base.declarations import declarations
from audition.setup.local import declared_deployments
from audition.tasks.preflight import source_digest
from audition.tasks.stage import if_transient
from audition.tasks.termination import end_if_told_to

MODULES = [
    f"audition.tasks.{module.name}" for module in pkgutil.iter_modules(audition.tasks.__path__)
]
TASKS = {
    name: task
    for module in MODULES
    for name, task in inspect.getmembers(
        importlib.import_module(module), lambda x: isinstance(x, Task)
    )
}


@pytest.mark.parametrize("name", sorted(TASKS))
def test_every_task_has_a_deadline_retries_only_what_is_transient_and_caches_no_effect(name):
    task = TASKS[name]
    assert task.timeout_seconds > 0
    assert task.retries == 0 or task.retry_condition_fn is if_transient
    assert (task.cache_policy is NO_CACHE) == (name != "inspect_checkpoint")


def test_prefect_yaml_declares_each_flow_with_described_parameters():
    deployments = {f"{d.flow_name}/{d.name}": d for d in declared_deployments()}
    flows = ("deploy", "redeploy", "convert", "deactivate", "teardown", "evaluate", "profile")
    flows += ("reconcile", "doctor", "auto-deactivate", "finetune", "selftest", "parking")
    flows += ("improve", "check")
    assert deployments.keys() == {f"{flow}/{flow}" for flow in flows} | {"convert/convert-reward"}
    for deployment in deployments.values():
        schema = deployment._parameter_openapi_schema.model_dump()
        for record in (schema, *schema["definitions"].values()):
            assert [
                name for name, field in record["properties"].items() if not field.get("description")
            ] == []


def test_no_flow_imports_torch_or_the_clouds_libraries():
    code = "import sys, audition.setup.local as r; r.declared_deployments(); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    ).stdout.split()
    assert "audition.flows.convert" in modules
    assert not {"torch", "transformers", "boto3", "kubernetes_asyncio"} & set(modules)


def test_no_flow_stores_a_result_that_a_later_release_would_have_to_read():
    for entry in declarations()["deployments"]:
        assert pkgutil.resolve_name(entry["entrypoint"]).persist_result is False
    stored = {name: task for name, task in TASKS.items() if task.persist_result}
    assert list(stored) == ["inspect_checkpoint"]
    assert inspect.signature(stored["inspect_checkpoint"].fn).return_annotation is str


def test_the_key_of_a_stored_verdict_changes_with_source_in_any_folder(tmp_path):
    digests = set()
    for name in ("checkpoint/reading/config.py", "inputs/text.py", "prompting/rendering.py"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("LIMIT = 1")
        digests.add(source_digest.__wrapped__(tmp_path))
    assert len(digests) == 3


def test_prefect_still_says_when_a_run_has_been_told_to_stop(monkeypatch):
    end_if_told_to()
    monkeypatch.setattr("prefect._internal.control_listener._intent", "cancel")
    with pytest.raises(TerminationSignal):
        end_if_told_to()
