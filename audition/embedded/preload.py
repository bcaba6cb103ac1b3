"""The imports that the fork server makes once, for every flow run to inherit."""

import sys
from importlib import import_module

from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.responses import DeploymentResponse
from prefect.events import Event

from audition.base.processes import has_gpu, lasting_objects
from audition.embedded.forking import forget_exit_handlers
from audition.records import Record
from audition.tasks.outages import outlast_outages

_ALWAYS = (
    "prefect.flow_engine",
    "prefect.task_engine",
    "prefect.deployments.steps",
    "prefect.utilities.visualization",
    "sqlalchemy.dialects.sqlite",
    "httpcore",
    "audition.embedded.runner",
)
_HEAVY = (
    "audition.checkpoint.checking.inspection",
    "audition.checkpoint.quantizing.quality",
    "audition.checkpoint.quantizing.scratch",
    "audition.checkpoint.repairing.planning",
    "compressed_tensors",
    "transformers.models.auto.tokenization_auto",
    "transformers.models.llama.modeling_llama",  # With it comes what most architectures share.
)

with lasting_objects():
    # Importing these can wake CUDA, which a fork then cannot use.
    for module in _ALWAYS if has_gpu() else _ALWAYS + _HEAVY:
        import_module(module)
    import_module("audition.setup.local").declared_deployments()
    import_module("audition.tasks.preflight").source_digest()
    # Each run would build their validators again.
    for model in (DeploymentResponse, FlowRun, Event, Record):
        model.model_rebuild()
# Each fork runs the runner's module again as its `__main__`, and warns if it is imported.
del sys.modules["audition.embedded.runner"]
outlast_outages()
forget_exit_handlers()
