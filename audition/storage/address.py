"""The address of an S3 store, as services and training jobs are told it."""

from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict

if TYPE_CHECKING:
    from audition.storage.s3 import S3Store


class StoreAddress(BaseModel):
    """Where `s3://` URIs lead. Keys come from the environment."""

    model_config = ConfigDict(frozen=True)

    endpoint_url: str | None = None
    region: str | None = None

    def bucket(self, uri: str) -> "S3Store":
        """Open the whole bucket that an `s3://` URI names."""
        import boto3  # Slow to import, and a folder store has no use for it.

        from audition.storage.s3 import S3Store, s3_client

        client = s3_client(boto3.Session(region_name=self.region), endpoint_url=self.endpoint_url)
        return S3Store(client, urlsplit(uri).netloc)
