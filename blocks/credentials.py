from dataclasses import replace
from functools import cache

from prefect.blocks.core import Block
from prefect.blocks.system import Secret
from pydantic import Field, SecretStr

from audition.blocks.current import current_bucket
from audition.blocks.settings import Settings, load_if_saved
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
        """With the named Secret block's token, or else the operator's.

        `remote` rules the operator's token out, and the store.
        """
        found = self._hub_access(token_block, remote)
        return found if remote else replace(found, store=cache(current_bucket))

    def _hub_access(self, token_block: str | None, remote: bool) -> HubAccess:
        if token_block is None and remote:
            return replace(HubAccess.of(self.endpoint, None), token=False)
        if token_block is None:
            return HubAccess.of(self.endpoint, self.token and self.token.get_secret_value())
        secret = load_if_saved(Secret, token_block)
        token = secret.get() if isinstance(secret, Secret) else None
        return HubAccess.of(self.endpoint, token, token_block)
