"""Checks, saves and reads Audition's blocks. A flow run reads each block once."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Self, cast

from prefect import get_client, runtime
from prefect.blocks.core import Block
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from pydantic import ConfigDict, SecretStr, ValidationError

from audition.base.errors import RefusedError
from audition.base.redaction import keep_secret
from audition.inputs.block_values import invalid_block, refuse_unknown_fields

DEFAULT = "default"


class Settings:
    """What every block can do. It is a mixin, or Prefect would register it as a block type."""

    # Without this, a value out of range would be saved, and fail every deploy from then on.
    model_config = ConfigDict(validate_assignment=True)

    def __init__(self, **values: Any) -> None:
        self._refuse_unknown(values)
        super().__init__(**values)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            self._refuse_unknown([name])
        super().__setattr__(name, value)

    def save(self, *arguments: Any, **options: Any) -> Any:
        self._check_before_saving(options)
        return cast("Block", super()).save(*arguments, **options)

    async def asave(self, *arguments: Any, **options: Any) -> Any:
        self._check_before_saving(options)
        return await cast("Block", super()).asave(*arguments, **options)

    def _check_before_saving(self, options: dict[str, Any]) -> None:
        type(self)(**dict(cast("Block", self)))  # A list may have been changed in place.
        # With no server named, Prefect would save to a database of its own, which no flow reads.
        if not (options.get("client") or get_current_settings().api.url):
            raise RefusedError(
                "prefect_unavailable",
                "The block was not saved, since PREFECT_API_URL is not set.",
                "Before Python starts, set it to the address that `audition up` prints.",
            )
        _already_read().clear()

    @classmethod
    def _refuse_unknown(cls, names: Iterable[str]) -> None:
        kind = cast("type[Block]", cls)
        refuse_unknown_fields(kind.get_block_type_slug(), names, kind.model_fields)

    @classmethod
    def saved(cls) -> Self | None:
        return cast("Self | None", load_if_saved(cast("type[Block]", cls), DEFAULT))

    @classmethod
    def current(cls) -> Self:
        """Return the saved block, or the built-in defaults."""
        return cls.saved() or cls()

    def reread(self) -> Self:
        """Return the block as it is saved now. The run goes on with that one."""
        _already_read().pop((type(self), DEFAULT), None)
        return self.current()


def is_saved(slug: str) -> bool:
    """Whether a default block of this type is saved, without importing the type's slow module."""
    known = _already_read()
    if slug not in known:
        try:
            with get_client(sync_client=True) as client:
                client.read_block_document_by_name(DEFAULT, slug, include_secrets=False)
            known[slug] = True
        except ObjectNotFound:
            known[slug] = False
    return bool(known[slug])


def load_if_saved(kind: type[Block], name: str) -> Block | None:
    """Return a saved block. All tasks of a run share it, so change only a copy."""
    known = _already_read()
    if (kind, name) not in known:
        known[kind, name] = _load(kind, name)
    return cast("Block | None", known[kind, name])


def _already_read() -> dict[object, object]:
    """Return what this flow run has read. Outside a run, nothing is remembered."""
    run_id = runtime.flow_run.id
    return _read_by(run_id) if run_id else {}


@lru_cache(maxsize=8)
def _read_by(run_id: str) -> dict[object, object]:
    return {}


def _load(kind: type[Block], name: str) -> Block | None:
    try:
        block = cast("Block", kind.load(name))
    except ValueError as error:
        if isinstance(error.__cause__, ObjectNotFound):
            return None
        raise
    except RuntimeError as error:
        if isinstance(error.__cause__, ValidationError):
            raise invalid_block(f"{kind.get_block_type_slug()}/{name}", error.__cause__) from None
        raise
    _keep_secrets(block)
    return block


def _keep_secrets(block: Block) -> None:
    """Keep a block's secrets out of errors and logs, also those of the blocks inside it."""
    for _, value in block:
        if isinstance(value, SecretStr):
            keep_secret(value.get_secret_value())
        elif isinstance(value, Block):
            _keep_secrets(value)
