"""Artifacts and service specs, made without a flow."""

import re

from audition.base.hashing import secret_digest
from audition.base.naming import ServiceId
from audition.serving.spec import ServiceSpec
from audition.storage import Manifest, StoredFile
from audition.submission import GenerationParams
from tests.support.models import conversion, edit_tensors
from tests.support.scripted import SECRET


def write_manifest(folder):
    files = [StoredFile.of(path) for path in sorted(folder.iterdir())]
    fields = {"format_version": 1, "key": "", "role": "model", "quantization": None}
    return Manifest(**fields, quality=None, sources=[], files=files).write(folder)


def stored(repo, work, quantization="w8", **options):
    folder = conversion(repo, work, quantization, **options).write()
    write_manifest(folder)
    return folder.as_uri()


def with_only_the_head(folder):
    """Keep a tied model's shared matrix under its head's name, as safetensors' `save_model` may."""

    def rename(tensors):
        (name,) = [name for name in tensors if re.search(r"embed_(tokens|in)|wte", name)]
        tensors["embed_out.weight" if "embed_in" in name else "lm_head.weight"] = tensors.pop(name)

    edit_tensors(folder, rename)


def service_spec(model_uri="file:///absent", **fields):
    defaults = {
        "id": ServiceId("m_v1", 1),
        "installation": "0a1b2c3d",
        "secret_digest": secret_digest(SECRET),
        "reward_uri": None,
        "formatter": "pygmalion",
        "reward_formatter": "pygmalion",
        "generation_params": GenerationParams(max_input_tokens=128, max_output_tokens=8),
    }
    return ServiceSpec(model_uri=model_uri, **defaults | fields)
