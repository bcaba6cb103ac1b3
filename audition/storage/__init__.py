"""Artifact stores, in a folder or an S3 bucket, and the manifest that lists an artifact."""

from audition.storage.folder import FolderStore
from audition.storage.manifest import Manifest, StoredFile
from audition.storage.store import Store

__all__ = ["FolderStore", "Manifest", "Store", "StoredFile"]
