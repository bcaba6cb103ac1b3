from pathlib import Path

from prefect.blocks.core import Block
from pydantic import Field

from audition.base.home import Home
from audition.blocks.settings import Settings
from audition.storage import FolderStore, Store
from audition.storage.address import StoreAddress


class FolderStorage(Settings, Block):
    """Keeps converted models in a folder."""

    _block_type_name = "Audition Folder Storage"
    _block_type_slug = "audition-folder-storage"

    path: str | None = Field(
        default=None, description="Where artifacts are kept. Left out: AUDITION_HOME/artifacts."
    )
    scratch_path: str | None = Field(
        default=None,
        description="Where downloads lie during conversion. Left out: AUDITION_HOME/scratch.",
    )

    def store(self) -> Store:
        return FolderStore(Home.locate().folder(self.path or "artifacts"))

    def scratch(self) -> Path:
        return Home.locate().folder(self.scratch_path or "scratch")

    def address(self) -> StoreAddress:
        return StoreAddress()

    def key_variables(self) -> dict[str, str]:
        return {}
