"""Finds the store that holds a build, which the settings may no longer name."""

from typing import Any
from urllib.parse import urlsplit

from audition.base.errors import PlatformError
from audition.blocks.current import Storage, current_services, current_storage
from audition.registry import Build
from audition.storage import FolderStore, Store
from audition.storage.folder import folder_of


def location_of(storage: Storage) -> dict[str, Any]:
    """What the registry records of the store that a build writes to."""
    root = storage.store().uri("x").removesuffix("/x")
    return {"root": root, "endpoint_url": storage.address().endpoint_url}


def store_of(build: Build, label: str | None) -> Store:
    """The store where the build's files lie. `label` is this installation's.

    A copy of a registry, as for a staging system, never follows the original's builds elsewhere.
    """
    storage = current_storage()
    here = location_of(storage)
    there = {**here, **(build.store or {})}
    if there == here or not build.build_id.startswith(f"{label}-"):
        return storage.store()
    if (root := urlsplit(there["root"])).scheme == "file":
        return FolderStore(folder_of(there["root"]))
    from audition.blocks.s3 import S3Storage

    bucket = S3Storage.at(root.netloc, root.path.lstrip("/"))
    # The same server may have a new address.
    if here["root"].startswith("s3://") and bucket.store().sizes(build.prefix):
        return bucket.store()
    if "endpoint_url" in (build.store or {}):
        bucket.credentials.aws_client_parameters.endpoint_url = there["endpoint_url"]
    return bucket.store()


def refuse_if_out_of_reach(build: Build, store: Store) -> None:
    """A service reads its own machine's folders, and buckets of the server in the settings."""
    uri, current = store.uri(build.prefix), current_storage().store()
    if uri.startswith("file://"):
        in_reach = current_services().shares_one_machine or uri == current.uri(build.prefix)
    else:
        in_reach = store.server == current.server
    if not in_reach:
        raise PlatformError(
            "artifact_elsewhere",
            f"These weights are stored at {uri}, which services cannot read with today's settings.",
            "Point the storage settings back, or tear down the submissions that use them first.",
        )
