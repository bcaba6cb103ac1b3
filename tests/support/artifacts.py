"""Artifacts and service specs, made without a flow."""

from audition.base.hashing import secret_digest
from audition.base.naming import ServiceId
from audition.serving.spec import ServiceSpec
from audition.storage import Manifest, StoredFile
from audition.submission import GenerationParams
from tests.support.models import conversion
from tests.support.scripted import SECRET


def write_manifest(folder):
    files = [StoredFile.of(path) for path in sorted(folder.iterdir())]
    fields = {"format_version": 1, "key": "", "role": "model", "quantization": None}
    return Manifest(**fields, quality=None, sources=[], files=files).write(folder)


def stored(repo, work, quantization="w8", **options):
    folder = conversion(repo, work, quantization, **options).write()
    write_manifest(folder)
    return folder.as_uri()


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
