"""Where artifacts are kept."""

from audition.storage.folder import FolderStore
from audition.storage.manifest import Manifest, StoredFile
from audition.storage.store import Store

__all__ = ["FolderStore", "Manifest", "Store", "StoredFile"]
