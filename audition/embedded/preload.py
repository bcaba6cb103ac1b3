"""Imported once by the fork server, for every flow run to inherit."""

import atexit
from importlib import import_module

from audition.base.processes import has_gpu, lasting_objects

_ALWAYS = ("prefect.flow_engine", "prefect.deployments.steps", "audition.embedded.runner")
_HEAVY = (
    "audition.checkpoint.checking.inspection",
    "audition.checkpoint.quantizing.quality",
    "audition.checkpoint.quantizing.shards",
    "audition.checkpoint.quantizing.torch_shards",
    "compressed_tensors",
    "transformers.models.auto.tokenization_auto",
)

with lasting_objects():
    # Importing these can wake CUDA, which a fork then cannot use.
    for module in _ALWAYS if has_gpu() else _ALWAYS + _HEAVY:
        import_module(module)
    import_module("audition.embedded.runner").declared_deployments()
# Or each run would clean up after this process, as it ends.
atexit._clear()
