import importlib
import inspect
import pkgutil
import subprocess
import sys

import pytest
from prefect import Task
from prefect.cache_policies import NO_CACHE

import audition.tasks
from audition.setup.local import declared_deployments
from audition.tasks.stage import if_transient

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
    flows += ("reconcile", "doctor", "auto-deactivate", "finetune")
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
