"""The client's verbs for channels, their feedback, and the reward models that it trains."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from audition.characters.reading import CharacterSource
from audition.client.chats import ChatSource, read_chat
from audition.client.verbs import Subject, Verbs, id_of
from audition.client.waking import once_awake
from audition.operations import channel_chats, channels, improving, rewards
from audition.operations.channel_chats import ChannelChat, ChannelReply
from audition.operations.waiting import Waiter
from audition.records import Record
from audition.records.channels import Channel, Feedback, FeedbackKind
from audition.records.rewards import HouseReward, Improvement

_POLL_SECONDS = 2


class ChannelVerbs(Verbs):
    def set_channel(
        self,
        name: str,
        members: Mapping[str, float] | Iterable[Subject] | Subject,
        *,
        fallback: Subject | None = None,
        sticky: bool = False,
        auto_promote: bool = False,
        keep_chats: bool = False,
        timeout: float = 600,
    ) -> Channel:
        """Create a channel, or replace all of its settings. What is left out is switched off.

        `members` has a weight for each id. A list weighs them all the same. If all the new models
        are parked, the champion is woken first, and waited for until the timeout.
        """
        if isinstance(members, str | Record):
            members = [members]
        weights = (
            dict(members) if isinstance(members, Mapping) else {id_of(m): 1.0 for m in members}
        )
        spare = id_of(fallback) if fallback else None
        settings = (weights, spare, sticky, auto_promote, keep_chats)
        return once_awake(lambda: self._call(channels.set_channel, name, *settings), timeout)

    def channel(self, name: str) -> Channel:
        """Get a channel, with each model's share, errors, latency and feedback."""
        return self._call(channels.show_channel, name)

    def channels(self) -> list[Channel]:
        """List the channels by name."""
        return self._call(channels.list_channels)

    def rollback_channel(self, name: str, *, timeout: float = 600) -> Channel:
        """Undo a channel's last change, even a rollback. It waits as `set_channel` does."""
        return once_awake(lambda: self._call(channels.rollback_channel, name), timeout)

    def delete_channel(self, name: str) -> Channel:
        """Delete a channel, with its feedback and the chats that it kept. Returns what it was."""
        return self._call(channels.delete_channel, name)

    def channel_chat(
        self,
        name: str,
        message: str | None = None,
        *,
        request: ChatSource | None = None,
        character: CharacterSource | None = None,
        timeout: float = 600,
        **fields: Any,
    ) -> ChannelReply:
        """Get a channel's reply, to a request as for `chat`. `user_id=` says whose chat it is."""
        chat = read_chat(ChannelChat, request, fields, message, character)
        return once_awake(
            lambda: self._call(channel_chats.chat_with_channel, name, chat, timeout), timeout
        )

    def feedback(
        self, reply: str | ChannelReply, kind: FeedbackKind, text: str | None = None
    ) -> Feedback:
        """Say what the user did: `up`, `down`, `retry`, `continue`, or `edit` with its `text`."""
        reply_id = reply.reply_id if isinstance(reply, ChannelReply) else str(reply).strip()
        return self._call(channel_chats.send_feedback, reply_id, kind, text)

    def improve(
        self,
        channel: str,
        training: Mapping[str, Any] | None = None,
        *,
        follow_ups: bool = True,
        wait: bool = True,
        on_line: Callable[[str], None] | None = None,
    ) -> Improvement:
        """Train a reward model on a channel's pairs and, if it is better, deploy a challenger.

        `training` has fields of a finetune file. A run that has failed is returned. The
        challenger's deploy has been started when this returns, and `wait(result)` follows it.
        """
        started = self._call(improving.start_improve, channel, training, follow_ups)
        return self.follow_improve(started, on_line) if wait else started

    def follow_improve(
        self, started: Improvement, on_line: Callable[[str], None] | None = None
    ) -> Improvement:
        """Wait for the result of `improve`, giving each line of its progress to `on_line`."""
        read = partial(self._call, improving.improvement, started.channel, started.flow_run_id)
        waiter, said = Waiter(self._backend), 0
        while True:
            latest = waiter.until_read(read)
            for line in latest.progress[said:]:
                if on_line:
                    on_line(line)
            if latest.is_over:
                return latest
            said = len(latest.progress)
            time.sleep(_POLL_SECONDS)

    def cancel_improve(self, channel: str) -> list[Improvement]:
        """Stop a channel's runs of `improve`, and return how each has ended."""
        return list(map(self.follow_improve, self._call(improving.cancel_improve, channel)))

    def set_reward(
        self, name: str, source: str | os.PathLike[str], revision: str = "main"
    ) -> HouseReward:
        """Name a reward model, so that anyone may submit with `reward_repo="house:NAME"`."""
        return self._call(rewards.set_reward, name, os.fspath(source), revision)

    def rewards(self) -> list[HouseReward]:
        """List every version of each named reward model."""
        return self._call(rewards.list_rewards)

    def delete_reward(self, name: str) -> HouseReward:
        """Take a name out of use. Its files stay, and so do the submissions that have it."""
        return self._call(rewards.delete_reward, name)
