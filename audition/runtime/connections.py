"""Calls any service from the gateway's event loop, over connections that are shared and kept."""

import asyncio
import json
from functools import cached_property

import aiohttp

from audition.base.errors import TransientError
from audition.prompting.chat import ChatRequest, OnText, Reply
from audition.records import Record
from audition.runtime.caller import IDLE_SECONDS, error_in, explained, marked, unreachable
from audition.serving.lines import lines_of
from audition.serving.spec import CALLER_HEADER, STREAM_TYPE, SUBMISSION_HEADER


class ServiceConnections:
    """Uses aiohttp, since httpx's pool scans all of its connections for every request."""

    @cached_property
    def _http(self) -> aiohttp.ClientSession:
        # A service that is made again on Kubernetes has another address under the same name.
        pool = aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS, use_dns_cache=False)
        return aiohttp.ClientSession(
            connector=pool, timeout=aiohttp.ClientTimeout(), cookie_jar=aiohttp.DummyCookieJar()
        )

    async def close(self) -> None:
        await self._http.close()

    async def chat(
        self,
        record: Record,
        request: ChatRequest,
        cache_salt: str,
        timeout: float,
        *,
        battle: bool = False,
        on_text: OnText | None = None,
    ) -> Reply:
        """Ask for a reply. `on_text` gets its start in pieces, and the rest is only returned."""
        name, url = record.submission_id, f"{record.require_endpoint()}/chat"
        body = request.model_dump_json(exclude_unset=True).encode()
        headers = {SUBMISSION_HEADER: name, CALLER_HEADER: cache_salt, **marked(battle)}
        headers["Content-Type"] = "application/json"
        if on_text:
            headers["Accept"] = STREAM_TYPE
        try:
            with explained(name, timeout):
                async with (
                    asyncio.timeout(timeout),
                    self._http.post(url, data=body, headers=headers, allow_redirects=False) as said,
                ):
                    if said.status != 200:
                        raise error_in(json.loads(await said.read()))
                    if on_text:
                        return await _streamed_reply(said, on_text)
                    return Reply.model_validate_json(await said.read())
        except aiohttp.ClientError as error:
            raise unreachable(name, type(error).__name__) from None
        except TransientError as error:
            if error.code == "wrong_service":  # Its port has passed to another service.
                raise unreachable(name, "it has stopped") from None
            raise


async def _streamed_reply(response: aiohttp.ClientResponse, on_text: OnText) -> Reply:
    """Pass on a stream's pieces. Return its last line's reply, or raise its error."""
    last: dict[str, object] = {}
    # To the very end, or the connection could not be kept.
    async for line in lines_of(response.content.iter_any()):
        document = json.loads(line)
        if "text" in document:
            on_text(document["text"])
        else:
            last = document
    if "error" in last:
        raise error_in(last)
    return Reply.model_validate(last)
