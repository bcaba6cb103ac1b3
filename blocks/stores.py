"""Finds the store that holds a build, even if the settings now name another."""

from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from audition.base.errors import PlatformError
from audition.blocks.services import current_services
from audition.blocks.storage import current_storage
from audition.registry import Build
from audition.registry.services import KnownService
from audition.runtime.lifecycle import variants_prefix
from audition.storage import FolderStore, Store
from audition.storage.folder import folder_of
from audition.storage.place import StorePlace

if TYPE_CHECKING:
    from audition.blocks import FolderStorage, S3Storage


def location_of(storage: "FolderStorage | S3Storage") -> dict[str, Any]:
    """Return what the registry records of the store that a build writes to."""
    return {"root": storage.store().root_uri, "endpoint_url": storage.address().endpoint_url}


def store_of(build: Build, label: str | None) -> Store:
    """Return the store where the build's files lie. `label` is this installation's.

    A copy of a registry, as for a staging system, never follows the original's builds elsewhere.
    """
    storage = current_storage()
    here = location_of(storage)
    there = {**here, **(build.store or {})}
    if there == here or not build.build_id.startswith(f"{label}-"):
        return storage.store()
    root = urlsplit(there["root"])
    if root.scheme == "file":
        return FolderStore(folder_of(there["root"]))
    from audition.blocks.s3 import S3Storage

    bucket = S3Storage.at(root.netloc, root.path.lstrip("/"))
    # The same server may have a new address.
    if here["root"].startswith("s3://") and bucket.store().sizes(build.prefix):
        return bucket.store()
    if "endpoint_url" in (build.store or {}):
        bucket.credentials.aws_client_parameters.endpoint_url = there["endpoint_url"]
    return bucket.store()


def variants_place(service: KnownService, label: str | None) -> StorePlace:
    """Return where the service reads its list of variants: in the store that it began with."""
    prefix = variants_prefix(label, service.name)
    return StorePlace(store_of(Build(*prefix.split("/"), store=service.store), label), prefix)


def refuse_if_out_of_reach(build: Build, store: Store) -> None:
    """Refuse a build unless it is on the service's own machine, or on the configured S3 server."""
    uri, current = store.uri(build.prefix), current_storage().store()
    if uri.startswith("file://"):
        in_reach = not current_services().on_cluster or uri == current.uri(build.prefix)
    else:
        in_reach = store.server == current.server
    if not in_reach:
        raise PlatformError(
            "artifact_elsewhere",
            f"These weights are stored at {uri}, which services cannot read with today's settings.",
            "Point the storage settings back, or tear down the submissions that use them first.",
        )
