"""The address of a store, as services and training jobs are told it."""

from pydantic import BaseModel, ConfigDict


class StoreAddress(BaseModel):
    """Where `s3://` URIs lead. Keys come from the environment."""

    model_config = ConfigDict(frozen=True)

    endpoint_url: str | None = None
    region: str | None = None
