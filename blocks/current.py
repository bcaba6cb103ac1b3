"""The blocks in force: the production ones where they are saved, and else this machine's."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

from audition.blocks.runtime import LocalServices
from audition.blocks.settings import is_saved
from audition.blocks.storage import FolderStorage
from audition.checkpoint.checking.placement import Footprint
from audition.checkpoint.reading.source import Bucket
from audition.records import Placement
from audition.runtime import Jobs, Runtime
from audition.storage import Store
from audition.storage.address import StoreAddress
from audition.submission import Submission


class Storage(Protocol):
    def store(self) -> Store: ...

    def scratch(self) -> Path: ...

    def address(self) -> StoreAddress: ...

    def key_variables(self) -> dict[str, str]:
        """The keys that the block holds, for a service on this machine."""


class Services(Protocol):
    @property
    def gpu_budget(self) -> int | None: ...

    @property
    def shares_one_machine(self) -> bool: ...

    def measuring_alone(self) -> AbstractContextManager[object]:
        """Held by an evaluation or a profile, which waits for it if they would slow each other."""

    def runtime(self) -> Runtime: ...

    def jobs(self) -> Jobs: ...

    def place(self, footprint: Footprint, submission: Submission) -> Placement | None: ...

    def gpus_held(self, placement: Placement | None) -> int:
        """What a chat service counts for in the budget."""

    def spec_fields(self) -> dict[str, Any]:
        """The operator's part of a service's spec."""


def current_storage() -> Storage:
    if not is_saved("audition-s3-storage"):
        return FolderStorage.current()
    from audition.blocks.s3 import S3Storage

    return S3Storage.current()


def current_bucket() -> Bucket | None:
    if not is_saved("audition-s3-storage"):
        return None
    from audition.blocks.s3 import S3Storage

    return S3Storage.current().store()


def current_services() -> Services:
    if not is_saved("audition-kserve-services"):
        return LocalServices.current()
    from audition.blocks.kserve import KServeServices

    return KServeServices.current()
