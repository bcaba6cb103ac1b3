"""One request for a reply: from a submission, or from whichever of a channel's models answers."""

import asyncio
import secrets
from collections.abc import Callable

from audition.base.errors import AuditionError, TransientError
from audition.channels.routing import Failover, Routing, obstacle_of
from audition.prompting.chat import ChatRequest, OnText, Reply
from audition.prompting.service_request import ServiceRequest
from audition.records import Record
from audition.registry.channels import channel_not_found
from audition.submission import Submission
from audition.web.access import Caller
from audition.web.gateway import Gateway

OrderFor = Callable[[Submission], ServiceRequest]
"""Makes the request for a model. Each allows other changes to its sampling."""

_LOOK_SECONDS = 1


class DirectCall:
    def __init__(
        self, gateway: Gateway, caller: Caller, record: Record, user_id: str | None, id_prefix: str
    ) -> None:
        self.id, self.record = f"{id_prefix}-{secrets.token_hex(12)}", record
        self.model = record.submission_id
        self._gateway, self._salt = gateway, caller.cache_salt(user_id)

    async def reply(self, order_for: OrderFor, on_text: OnText | None = None) -> Reply:
        order = order_for(self.record.submission)
        return await self._gateway.chat_by_name(self.record, order, self._salt, on_text)


class ChannelCall:
    record: Record
    """The member that is being asked, or that has answered."""

    def __init__(
        self, gateway: Gateway, caller: Caller, name: str, routing: Routing, user_id: str | None
    ) -> None:
        self._gateway, self._routing, self._salt = gateway, routing, caller.cache_salt(user_id)
        self._failover = Failover(name, caller.key.key_id, caller.key.name, user_id)
        self.id, self._is_admin = self._failover.reply_id, caller.is_admin

    @property
    def model(self) -> str:
        """The member's name, as the caller may know it."""
        name = self.record.submission_id
        return name if self._is_admin else self._routing.aliases.get(name, name)

    async def reply(self, order_for: OrderFor, on_text: OnText | None = None) -> Reply:
        """Ask one model after another. If one dies in mid-stream, the next goes on from there."""
        failover, log, shown, speaker = self._failover, self._gateway.attempts, list[str](), ""

        def pass_on(piece: str) -> None:
            nonlocal speaker
            speaker = self.record.submission_id
            shown.append(piece)
            assert on_text
            on_text(piece)

        try:
            while await self._choose_next():
                with failover.asking(self.record):
                    order, begun = order_for(self.record.submission), "".join(shown)
                    asked = order.model_copy(update={"begun": begun}) if begun else order
                    reply = await self._ask(asked, pass_on if on_text else None)
                    text = begun + reply.model_output
                    log.add(
                        failover.answered(self.record.submission_id, self._to_keep(order), text)
                    )
                    return reply.model_copy(update={"model_output": text})
            raise failover.error()
        except (AuditionError, asyncio.CancelledError):
            log.add(failover.cut_short(speaker) if shown else failover.failures())
            raise

    async def _choose_next(self) -> bool:
        """Before giving up, read the channel again: it may just have got other members."""
        record = self._failover.next_member(self._routing)
        if record is None or obstacle_of(record):
            latest = await self._gateway.routing(self._failover.channel, afresh=True)
            self._routing = latest or self._routing
            record = self._failover.next_member(self._routing)
        if record is not None:
            self.record = record
        return record is not None

    async def _ask(self, order: ServiceRequest, on_text: OnText | None) -> Reply:
        """Ask the member, and give it up if it has hung. Looking starts after a second."""
        watch: asyncio.TimerHandle | asyncio.Task[None]

        def start_looking() -> None:
            nonlocal watch
            watch = asyncio.create_task(self._expire_once_hung(deadline))

        watch = asyncio.get_running_loop().call_later(_LOOK_SECONDS, start_looking)
        try:
            async with asyncio.timeout(None) as deadline:
                return await self._gateway.chat(self.record, order, self._salt, on_text)
        except TimeoutError:
            raise TransientError(
                "service_unreachable", "The model has hung.", "Try again shortly."
            ) from None
        finally:
            watch.cancel()

    async def _expire_once_hung(self, deadline: asyncio.Timeout) -> None:
        """End the wait once the member is found unhealthy, and there is another to ask."""
        name = self.record.submission_id
        while True:
            routing = (await self._gateway.routings.get()).get(self._failover.channel)
            now = routing and routing.records.get(name)
            is_unhealthy = now and now.service and now.service.state == "unhealthy"
            if routing and is_unhealthy and self._failover.has_another(routing):
                self._routing = routing
                return deadline.reschedule(0)
            await asyncio.sleep(_LOOK_SECONDS)

    def _to_keep(self, order: ServiceRequest) -> ChatRequest | None:
        is_kept = self._routing.lineup.keep_chats and order.raw_prompt is None
        return order if is_kept else None


async def call_to_channel(
    gateway: Gateway, caller: Caller, name: str, user_id: str | None
) -> ChannelCall:
    if routing := await gateway.routing(name):
        return ChannelCall(gateway, caller, name, routing, user_id)
    raise channel_not_found(name, list(await gateway.routings.get()))
