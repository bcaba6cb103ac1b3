"""What the routes share."""

from collections.abc import Hashable
from functools import partial
from typing import Annotated, TypeVar

from fastapi import Depends, Request
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool

from audition.arena.policy import RETIREMENT_BLOCK, Retirement
from audition.base.errors import TransientError
from audition.base.hashing import secret_digest
from audition.base.home import Home
from audition.base.limits import LIMITS_BLOCK, Limits
from audition.base.metrics import Metrics
from audition.channels.routing import Routing, read_routings
from audition.embedded.control import AttachedStack
from audition.operations.battles import Roster
from audition.operations.channel_chats import store_attempts
from audition.operations.chatting import may_be_parked, wake_if_parked
from audition.operations.context import Actor, Context
from audition.prefect_api import PrefectApi
from audition.prompting.chat import ChatRequest, OnText, Reply
from audition.records import Record
from audition.records.arena import Standings
from audition.records.keys import Key
from audition.registry import Registry
from audition.runtime.connections import ServiceConnections
from audition.scoring.settings import EVALUATION_BLOCK, Evaluation
from audition.web.attempt_log import AttemptLog
from audition.web.boards import Board, read_board
from audition.web.gate import Gate
from audition.web.rates import Allowance, Rates
from audition.web.recent import Recent, RecentSetting
from audition.web.remembered import Remembered
from audition.web.renewed import Renewed

T = TypeVar("T", bound=BaseModel)

FRESH_SECONDS = 3
# How long a chat may go by a key or a record that has changed since. The docs promise it.
CHAT_FRESH_SECONDS = 1


class Gateway:
    def __init__(
        self, home: Home, registry: Registry, api: PrefectApi, fresh_seconds: float = FRESH_SECONDS
    ) -> None:
        self.home, self.registry = home, registry
        self._stack = AttachedStack(home, registry, api)
        self.services, self.rates = ServiceConnections(), Rates()
        self.metrics = Metrics("audition_gateway")

        def block(kind: type[T], slug: str, fallback: T | None) -> RecentSetting[T]:
            read = partial(run_in_threadpool, api.settings, kind, slug)
            return RecentSetting(read, fresh_seconds, fallback)

        self.limits = block(Limits, LIMITS_BLOCK, Limits())
        self.gate = Gate(self.limits, self.metrics)
        briefly = min(fresh_seconds, CHAT_FRESH_SECONDS)
        self.recent_keys = Remembered[Key | None](briefly, lambda key: key is not None)
        self._records = Remembered[Record](briefly, _is_running)
        self._retirement = block(Retirement, RETIREMENT_BLOCK, Retirement())
        # No fallback: the defaults have no floors, and would let every model meet voters.
        self._evaluation = block(Evaluation, EVALUATION_BLOCK, None)
        self.roster = Recent(self._read_roster, fresh_seconds)
        self._own = own = self.context(Actor("the gateway", is_remote=True))
        self.routings = Recent(partial(run_in_threadpool, read_routings, registry), fresh_seconds)
        self.attempts = AttemptLog(partial(store_attempts, own))

        def board(style_control: bool) -> Renewed[Board]:
            read = partial(read_board, registry, style_control)
            return Renewed(lambda last: run_in_threadpool(read, last), fresh_seconds)

        self._boards = {style: board(style) for style in (False, True)}

    def context(self, actor: Actor) -> Context:
        return Context(self.home, self.registry, self._stack, actor)

    async def recent_key(self, secret: str) -> Key | None:
        """Identify an API key for a chat. One that was revoked a moment ago may still be found."""
        read = partial(self.registry.keys.identify, secret)
        return await self.recent_keys.get(secret_digest(secret), read)

    async def recent_record(self, actor: Actor, submission_id: str) -> Record:
        """Return the actor's record for a chat. That of a running model may be a moment old."""
        read = partial(self.context(actor).record, submission_id)
        return await self._records.get((actor.developer, submission_id), read)

    async def board(self, reader: Hashable = None, style_control: bool = False) -> Board:
        """Return the leaderboard as it was lately, or with the `reader`'s own change to it."""
        return await self._boards[style_control].get(reader)

    async def standings(self) -> Standings:
        """Return the leaderboard with nothing hidden."""
        return Standings((await self.board()).whole)

    def outdate_standings(self, changer: Hashable) -> None:
        for view in self._boards.values():
            view.outdate(changer)

    async def routing(self, channel: str, *, afresh: bool = False) -> Routing | None:
        """Return a channel as it was lately. One that is not known is looked for again."""
        if not afresh and (known := (await self.routings.get()).get(channel)):
            return known
        self.routings.outdate()
        return (await self.routings.get()).get(channel)

    async def chat(
        self, record: Record, request: ChatRequest, cache_salt: str, on_text: OnText | None = None
    ) -> Reply:
        """Ask one model by name. That wakes it if it is parked, and counts against its rate."""
        name, limits = record.submission_id, await self.limits.get()
        if record.is_asleep:
            await run_in_threadpool(wake_if_parked, self._own, record)
        if most := limits.model_chats_per_minute:
            self.rates.count(Allowance(f"model {name}", most, f"chats with {name}"))
        try:
            return await self.services.chat(
                record, request, cache_salt, limits.chat_timeout_seconds, on_text=on_text
            )
        except TransientError as error:
            if may_be_parked(error):
                await run_in_threadpool(lambda: wake_if_parked(self._own, self._own.record(name)))
            raise

    async def chat_by_name(
        self, record: Record, request: ChatRequest, cache_salt: str, on_text: OnText | None = None
    ) -> Reply:
        """As `chat`, with a `recent_record`. If its model has been stopped since, say so."""
        try:
            return await self.chat(record, request, cache_salt, on_text)
        except TransientError as error:
            if may_be_parked(error):
                self._records.forget()
                (await run_in_threadpool(self._own.record, record.submission_id)).require_endpoint()
            raise

    async def battle(self, record: Record, request: ChatRequest, cache_salt: str) -> Reply:
        timeout = (await self.limits.get()).chat_timeout_seconds
        return await self.services.chat(record, request, cache_salt, timeout, battle=True)

    async def _read_roster(self) -> Roster:
        evaluation, policy = await self._evaluation.get(), await self._retirement.get()
        return await run_in_threadpool(Roster, self.registry, evaluation, policy)


def _is_running(record: Record) -> bool:
    return record.endpoint is not None and not record.is_asleep


async def gateway_of(request: Request) -> Gateway:
    gateway: Gateway = request.scope["state"]["gateway"]
    return gateway


TheGateway = Annotated[Gateway, Depends(gateway_of)]
