"""The operator's blocks as the flows would read them, without importing Prefect."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel

from audition.base.home import Home
from audition.base.redaction import keep_secret
from audition.checkpoint.reading.access import hub_access
from audition.checkpoint.reading.source import HubAccess
from audition.inputs.block_values import block_settings
from audition.prefect_api import PrefectApi
from audition.storage import FolderStore, Store

if TYPE_CHECKING:
    from audition.storage.s3 import S3Store

T = TypeVar("T", bound=BaseModel)

_SESSION_FIELDS = (
    "aws_access_key_id",
    "aws_secret_access_key",
    "aws_session_token",
    "profile_name",
    "region_name",
)


@dataclass(frozen=True)
class SavedBlocks:
    home: Home
    api: PrefectApi | None
    """None for a home that has never had a server, and so has saved nothing."""

    def values(self, slug: str, name: str = "default") -> dict[str, Any]:
        return self.api.block(slug, name) if self.api else {}

    def settings(self, kind: type[T], slug: str) -> T:
        return block_settings(kind, slug, self.values(slug))

    def hub_access(self, token_block: str | None, remote: bool = False) -> HubAccess:
        hub = self.values("audition-hub-credentials")
        return hub_access(
            hub.get("endpoint"),
            hub.get("token"),
            token_block,
            lambda name: self.values("secret", name).get("value"),
            remote=remote,
        )

    def scratch(self) -> Path:
        storage = self.values("audition-s3-storage") or self.values("audition-folder-storage")
        return self.home.folder(storage.get("scratch_path") or "scratch")

    def store(self) -> Store:
        folder = self.values("audition-folder-storage").get("path") or "artifacts"
        return self.bucket() or FolderStore(self.home.folder(folder))

    def bucket(self) -> "S3Store | None":
        if not (block := self.values("audition-s3-storage")):
            return None
        import boto3

        from audition.storage.s3 import S3Store, s3_client

        credentials = block.get("credentials") or {}
        keep_secret(credentials.get("aws_secret_access_key"))
        keep_secret(credentials.get("aws_session_token"))
        session = boto3.Session(**{name: credentials.get(name) or None for name in _SESSION_FIELDS})
        parameters = credentials.get("aws_client_parameters") or {}
        verify = parameters.get("verify_cert_path") or parameters.get("verify")
        client = s3_client(session, endpoint_url=parameters.get("endpoint_url"), verify=verify)
        return S3Store(client, block["bucket"], block["prefix"])
