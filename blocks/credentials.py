from dataclasses import replace
from functools import cache

from prefect.blocks.core import Block
from prefect.blocks.system import Secret
from pydantic import Field, SecretStr

from audition.blocks.settings import Settings, load_if_saved
from audition.blocks.storage import current_bucket
from audition.checkpoint.reading.access import hub_access
from audition.checkpoint.reading.source import HubAccess


class HubCredentials(Settings, Block):
    """The operator's access to the Hugging Face Hub."""

    _block_type_name = "Audition Hub Credentials"
    _block_type_slug = "audition-hub-credentials"

    endpoint: str | None = Field(
        default=None, description="A mirror's address. Left out: HF_ENDPOINT, or the Hub itself."
    )
    token: SecretStr | None = Field(
        default=None, description="A read token. Left out: HF_TOKEN, or that of `hf auth login`."
    )

    def access(self, token_block: str | None, *, remote: bool = False) -> HubAccess:
        """Return a submitter's access to models. A `remote` one cannot read from the store."""
        token = self.token.get_secret_value() if self.token else None
        found = hub_access(self.endpoint, token, token_block, _read_secret, remote=remote)
        return found if remote else replace(found, store=cache(current_bucket))


def _read_secret(name: str) -> object:
    secret = load_if_saved(Secret, name)
    return secret.get() if isinstance(secret, Secret) else None
