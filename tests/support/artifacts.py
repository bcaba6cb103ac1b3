"""Artifacts and service specs, made without a flow."""

import re
from contextlib import closing, contextmanager
from pathlib import Path

from audition.serving.spec import VARIANTS_FILE, Variant
from audition.storage import Manifest, StoredFile
from audition.storage.place import StorePlace
from audition.submission import GenerationParams
from tests.support.models import conversion, edit_tensors
from tests.support.scripted import listing, spec_of, variant_of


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
    return spec_of("m", model_uri, **fields)


def _variant(submission_id="m_v1", **fields):
    params = GenerationParams(max_input_tokens=128, max_output_tokens=8)
    return variant_of(submission_id, **{"generation_params": params} | fields)


def listed_in(store, submission_id="m_v1", **fields):
    """Put a list of one variant in the store. Returns its `variants_uri`."""
    place = StorePlace(store, f"variants/{submission_id}")
    place.write(VARIANTS_FILE, listing(_variant(submission_id, **fields)).decode())
    return place.uri


@contextmanager
def responding(model_uri, **fields):
    """Load a model in this process, and yield a responder. `fields` are of both kinds."""
    from audition.serving.models import LoadedModels

    own = {name: fields.pop(name) for name in [*fields] if name in Variant.model_fields}
    with closing(LoadedModels(service_spec(model_uri, **fields), Path())) as models:
        yield models.responder(_variant(**own))
