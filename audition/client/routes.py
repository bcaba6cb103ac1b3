"""The gateway's route for each operation that a key may call.

The gateway serves these, and `GatewayBackend` calls them. An operation's arguments go into the
path where it names them, and otherwise into the query of a GET or the body of a POST. An operation
that is not here works only on the installation's own machine.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from audition.operations import (
    arena,
    battles,
    channel_chats,
    channels,
    characters,
    chatting,
    check_runs,
    drafting,
    follow_ups,
    improving,
    invites,
    keys,
    naming,
    ratings,
    reading,
    rewards,
    runs,
    status,
    stopping,
    submitting,
    voters,
)


class Route(NamedTuple):
    method: Literal["GET", "POST"]
    path: str
    status: int = 200


ROUTES: dict[Callable[..., Any], Route] = {
    submitting.submit: Route("POST", "/models/submit", 202),
    submitting.sweep: Route("POST", "/models/sweep", 202),
    check_runs.start_check: Route("POST", "/models/check", 202),
    check_runs.check_progress: Route("GET", "/models/checks/{check_id}"),
    drafting.preview_prompt: Route("POST", "/models/preview"),
    drafting.read_text: Route("POST", "/models/read"),
    submitting.resubmit: Route("POST", "/models/{submission_id}/resubmit", 202),
    submitting.redeploy: Route("POST", "/models/{submission_id}/redeploy", 202),
    reading.list_models: Route("GET", "/models/"),
    reading.list_briefly: Route("GET", "/names/listed"),
    naming.names: Route("GET", "/names"),
    naming.resolve: Route("GET", "/names/resolve"),
    reading.show: Route("GET", "/models/{submission_id}"),
    reading.logs: Route("GET", "/models/{submission_id}/logs"),
    reading.timeline: Route("GET", "/models/{submission_id}/timeline"),
    reading.replies: Route("GET", "/models/{submission_id}/replies"),
    chatting.chat: Route("POST", "/models/{submission_id}/chat"),
    chatting.compare: Route("POST", "/models/compare"),
    characters.list_characters: Route("GET", "/characters"),
    reading.services: Route("GET", "/services"),
    stopping.deactivate: Route("POST", "/models/{submission_id}/deactivate", 202),
    stopping.teardown: Route("POST", "/models/{submission_id}/teardown", 202),
    stopping.cancel: Route("POST", "/models/{submission_id}/cancel", 202),
    follow_ups.evaluate: Route("POST", "/models/{submission_id}/evaluate", 202),
    follow_ups.profile: Route("POST", "/models/{submission_id}/profile", 202),
    runs.run_state: Route("GET", "/models/{submission_id}/runs/{run_id}"),
    runs.settle: Route("POST", "/models/{submission_id}/runs/{run_id}/settle"),
    arena.leaderboard: Route("GET", "/leaderboard"),
    ratings.head_to_head: Route("GET", "/leaderboard/head-to-head"),
    ratings.rating_history: Route("GET", "/models/{submission_id}/ratings"),
    battles.open_battle: Route("POST", "/battles", 201),
    battles.vote: Route("POST", "/battles/{battle_id}/vote"),
    status.status: Route("GET", "/status"),
    arena.preview_auto_deactivate: Route("GET", "/auto-deactivate"),
    keys.create_key: Route("POST", "/keys", 201),
    keys.list_keys: Route("GET", "/keys"),
    keys.revoke_key: Route("POST", "/keys/{key_id}/revoke"),
    invites.create_invite: Route("POST", "/invites", 201),
    invites.list_invites: Route("GET", "/invites"),
    invites.revoke_invite: Route("POST", "/invites/{invite_id}/revoke"),
    voters.list_voters: Route("GET", "/voters"),
    voters.void_voter: Route("POST", "/voters/void"),
    voters.restore_voter: Route("POST", "/voters/restore"),
    voters.forget_user: Route("POST", "/votes/forget"),
    channel_chats.chat_with_channel: Route("POST", "/channels/{name}/chat"),
    channel_chats.send_feedback: Route("POST", "/feedback"),
    channels.list_channels: Route("GET", "/channels"),
    channels.show_channel: Route("GET", "/channels/{name}"),
    channels.set_channel: Route("POST", "/channels/{name}"),
    channels.rollback_channel: Route("POST", "/channels/{name}/rollback"),
    channels.delete_channel: Route("POST", "/channels/{name}/delete"),
    improving.start_improve: Route("POST", "/channels/{name}/improve", 202),
    improving.improvement: Route("GET", "/channels/{name}/improve/{run_id}"),
    improving.cancel_improve: Route("POST", "/channels/{name}/improve/cancel", 202),
    rewards.list_rewards: Route("GET", "/rewards"),
}
