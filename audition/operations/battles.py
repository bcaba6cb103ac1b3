"""The verbs that open a battle and vote on it, and the steps that the gateway shares with them."""

import logging
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime

from audition.arena.policy import RETIREMENT_BLOCK, Retirement
from audition.base.errors import AuditionError, RefusedError, TransientError
from audition.operations.battle_requests import NewBattle
from audition.operations.context import Context
from audition.prompting.chat import ChatRequest, Reply
from audition.records import Record, Status
from audition.records.arena import Battle, Winner
from audition.registry import Registry
from audition.registry.tables import now
from audition.scoring.settings import EVALUATION_BLOCK, Evaluation

logger = logging.getLogger(__name__)

# Not the default generator, whose next sides could be worked out from those already revealed.
_RANDOM = random.SystemRandom()
_DOWN = ("service_unreachable", "not_ready", "wrong_service", "wrong_status")


def open_battle(context: Context, request: NewBattle, timeout: float) -> Battle:
    """Get two anonymous replies, on random sides. If either model fails, there is no battle.

    A model whose service is not running is left out, and another is drawn.
    """
    from audition.operations.saved_blocks import SavedBlocks
    from audition.runtime.caller import ServiceCaller

    if not context.has_registry():
        raise _too_few_models()
    with context.stack.reading_blocks() as api:
        blocks = SavedBlocks(context.home, api)
        evaluation = blocks.settings(Evaluation, EVALUATION_BLOCK)
        policy = blocks.settings(Retirement, RETIREMENT_BLOCK)
    roster, chat = Roster(context.registry, evaluation, policy), request.chat_only()
    if roster.has_sleepers:
        context.stack.start()  # Its supervisor gives the parked models their turns.

    def ask(record: Record) -> Reply:
        with (
            roster.dropping_if_down(record),
            ServiceCaller(record.require_endpoint(), record.submission_id) as service,
        ):
            return service.chat(chat, timeout, battle=True)

    while True:
        matchup = roster.draw()
        try:
            with matchup.voiding_on_failure():
                replies = list(map(ask, matchup.models))
            break
        except TransientError:
            if not roster.can_replace(matchup):
                raise
    return matchup.store(context, request.user_id or context.actor.name, chat, replies)


def vote(context: Context, battle_id: str, winner: Winner) -> Battle:
    """Cast the battle's one vote, with the key that opened it. The answer names the models."""
    if not context.has_registry():
        raise RefusedError(
            "battle_not_found", "No battle has been opened here.", "`audition battle` opens one."
        )
    return context.registry.battles.vote(battle_id, winner, key_id=context.actor.key_id)


@dataclass(frozen=True)
class Matchup:
    """The two models that were drawn for a battle: side a's, then side b's."""

    models: tuple[Record, Record]
    began: datetime = field(default_factory=now)

    @contextmanager
    def voiding_on_failure(self) -> Iterator[None]:
        """Replace a model's error with one that does not name the model."""
        try:
            yield
        except AuditionError as error:
            names = " and ".join(record.submission_id for record in self.models)
            # Only the code, since a message may quote the chat.
            logger.warning("The battle of %s is void: %s", names, error.code)
            again = "Send it again; another pair may be drawn."
            if error.code == "overloaded":
                raise TransientError(
                    "overloaded", "A model is too busy to battle.", again
                ) from None
            raise TransientError("battle_void", "A model failed to reply.", again) from None

    def store(
        self, context: Context, user_id: str, chat: ChatRequest, replies: Sequence[Reply]
    ) -> Battle:
        # Stripped, since some formatters' replies start with a space, which would give them away.
        reply_a, reply_b = (reply.model_output.strip() for reply in replies)
        model_a, model_b = (record.submission_id for record in self.models)
        return context.registry.battles.open(
            key_id=context.actor.key_id,
            user_id=user_id,
            request=chat,
            model_a=model_a,
            model_b=model_b,
            reply_a=reply_a,
            reply_b=reply_b,
            began=self.began,
        )


class Roster:
    """A snapshot of the running models that may meet voters, from which battles are drawn.

    Making one tells parking that there are voters.
    """

    def __init__(self, registry: Registry, evaluation: Evaluation, policy: Retirement) -> None:
        from audition.arena.pairing import Pairing

        deployed = registry.records.find(status=Status.DEPLOYED)
        admitted = [each for each in deployed if evaluation.admits(each.scores)]
        self._models = {
            r.submission_id: r for r in admitted if not r.service or r.service.state == "running"
        }
        self._sleepers = sum(each.is_asleep for each in admitted)
        if self._sleepers:
            registry.facts.set("voters_seen", str(int(time.time())))
        self._pairing = Pairing(registry, policy)

    @property
    def has_sleepers(self) -> bool:
        return self._sleepers > 0

    def draw(self) -> Matchup:
        if len(self._models) < 2 <= len(self._models) + self._sleepers:
            raise TransientError(
                "waking",
                "The models for the next battle are being loaded.",
                "Try again shortly. If it lasts, the operator should raise `services.max_running`.",
            )
        if len(self._models) < 2:
            raise _too_few_models()
        a, b = self._pairing.choose(list(self._models), _RANDOM)
        return Matchup((self._models[a], self._models[b]))

    @contextmanager
    def dropping_if_down(self, record: Record) -> Iterator[None]:
        """Take the model out of this snapshot if its service turns out not to be running."""
        try:
            yield
        except AuditionError as error:
            if error.code in _DOWN:
                self._models.pop(record.submission_id, None)
            raise

    def can_replace(self, matchup: Matchup) -> bool:
        """Whether one of the two has been dropped, and there can be a battle without it."""
        is_whole = all(each.submission_id in self._models for each in matchup.models)
        return not is_whole and len(self._models) + self._sleepers >= 2


def _too_few_models() -> TransientError:
    return TransientError(
        "too_few_models",
        "A battle needs two models that are deployed, are running and have passed the floors.",
        "Deploy another. One that lacks a score with a floor needs `audition evaluate`, and "
        "`audition doctor` names a floor that no judge measures.",
    )
