"""The variants that a service serves. Each replica reads them from the store for itself."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from audition.base.errors import summary
from audition.base.hashing import secret_digest
from audition.serving.spec import Variant, Variants

logger = logging.getLogger(__name__)

LOOK_SECONDS = 2
# Wrong secrets, however many, cost the store no more than one read in this time.
_PAUSE_SECONDS = 0.1
# How long a request with an unknown secret waits for a store that is slow.
_PATIENCE_SECONDS = 3


class ServedVariants:
    """The last list that was read. It stays while the store is away."""

    def __init__(self, read: Callable[[], bytes | None]) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self.by_id: dict[str, Variant] = {}
        self._read, self._by_digest = read, dict[str, Variant]()
        self._text: bytes | None = None
        self._edition, self._read_at, self._complaint = -1, 0.0, ""
        self._reading = asyncio.Lock()

    @property
    def is_unreadable(self) -> bool:
        """Whether the store has failed every read since this process began."""
        return self._text is None and bool(self._complaint)

    async def find(self, secret: str) -> Variant | None:
        """Return the variant with this secret. For one that is unknown, look in the store first."""
        digest = secret_digest(secret)
        if digest not in self._by_digest and secret.startswith("svc_"):
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.shield(self.refresh()), _PATIENCE_SECONDS)
        return self._by_digest.get(digest)

    async def follow(self) -> None:
        while True:
            await self.refresh()
            await asyncio.sleep(LOOK_SECONDS)

    async def refresh(self) -> None:
        """Read the list, unless a read that began after this call has done so."""
        asked = time.monotonic()
        async with self._reading:
            if self._read_at > asked:
                return
            await asyncio.sleep(max(0, self._read_at + _PAUSE_SECONDS - time.monotonic()))
            self._read_at = time.monotonic()
            try:
                self._take(await asyncio.to_thread(self._read))
                self._complaint = ""
            except Exception as error:  # Whatever it is, the variants that are known go on.
                if self._complaint != summary(error):
                    self._complaint = summary(error)
                    logger.warning("The list of variants cannot be read. %s", self._complaint)

    def _take(self, text: bytes | None) -> None:
        if text is None or text == self._text:
            return
        found = Variants.model_validate_json(text)
        if found.edition >= self._edition:  # Two writers can land out of order.
            self._text, self._edition = text, found.edition
            self.by_id = {each.submission_id: each for each in found.variants}
            self._by_digest = {each.secret_digest: each for each in found.variants}
            self.on_change()
