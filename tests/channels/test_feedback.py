"""What counts as feedback, what is kept of a chat, and what `channel show` makes of it."""

from datetime import timedelta

import numpy as np
import pytest

from audition import Client
from audition.base.errors import TransientError
from audition.channels.pairs import preferences_in
from audition.channels.rates import EffectiveCounts
from audition.channels.traffic import traffic
from audition.registry.channel_replies import PastAttempt
from audition.registry.tables import now
from audition.registry.voters import FIRST_PSEUDONYM
from tests.channels.test_routing import lineup
from tests.support.gateway import Site, code_of
from tests.web.databases import on_both_databases


def pairs_of(site):
    disputed = site.registry.kept_chats.disputed("app", 1000)
    return [pair for replies in disputed for pair in preferences_in(replies)]


def stored_bytes(tmp_path):
    return b"".join(path.read_bytes() for path in tmp_path.glob("registry.db*"))


@pytest.fixture
def shop(site):
    return Client(site.url, site.key("shop", "app"))


@on_both_databases
def test_feedback_counts_once_for_each_reply_and_kind(client, site):
    client.set_channel("app", site.deploy("m", lambda _: "Hi\0"), keep_chats=True)
    reply = client.channel_chat("app", "Hello\0")
    given = [client.feedback(reply, kind).is_new for kind in ("up", "up", "continue", "up")]
    assert given == [True, False, True, False]
    assert [client.feedback(reply, "edit", text).is_new for text in ("A", "B\0")] == [True, False]
    counts = {"up": 1, "down": 0, "retry": 0, "continue": 1, "edit": 1}
    assert client.channel("app").traffic[0].feedback_counts == counts
    assert [(each.chosen, each.rejected) for each in pairs_of(site)] == [("B\0", "Hi\0")]
    for kind, text in [("like", None), ("edit", None), ("edit", " "), ("edit", "a" * 20_001)]:
        assert code_of(client.feedback, reply, kind, text) == "invalid_field"
    assert code_of(client.feedback, "reply-1", "up") == "reply_not_found"


def test_only_the_key_that_got_a_reply_gives_feedback_and_at_any_replica(
    admin, site, registry, tmp_path
):
    admin.set_channel("app", site.deploy("m"))
    site.limit(chat_timeout_seconds=1e6)
    key = site.key("shop", "app")
    with Site(registry, tmp_path) as replica:
        reply = Client(site.url, key).channel_chat("app", "Hi")
        assert Client(replica.url, key).feedback(reply, "up").is_new
    site.limit(chat_timeout_seconds=1e-9)  # So that it does not wait for the reply to be stored.
    for other in (Client(site.url, site.key("shop", "app")), admin):
        assert code_of(other.feedback, reply, "down") == "reply_not_found"


def test_no_text_and_no_users_id_is_stored_unless_chats_are_kept(admin, shop, site, tmp_path):
    model = site.deploy("m", lambda request: f"{request.chat_history[-1].message}-answer")
    for word, keeps in (("unkept", False), ("stored", True)):
        admin.set_channel("app", model, keep_chats=keeps)
        shop.feedback(shop.channel_chat("app", word, user_id="ann@home"), "edit", f"{word}-edit")
    stored = stored_bytes(tmp_path)
    assert [b"unkept" in stored, b"ann@home" in stored, b"stored-edit" in stored] == [0, 0, 1]
    assert [each.prompt["chat_history"][0]["message"] for each in pairs_of(site)] == ["stored"]


def test_forgetting_a_user_deletes_their_chats_and_feedback(admin, local, shop, site, tmp_path):
    admin.set_channel("app", site.deploy("m"), keep_chats=True)
    for user in ("ann", "bob"):
        shop.feedback(
            shop.channel_chat("app", f"{user}-said", user_id=user), "edit", f"{user}-edit"
        )
    shop.channel_chat("app", "ann-said-last", user_id="ann")  # The gateway may still hold it.
    assert local.forget_user("ann").replies >= 1
    (left,) = admin.channel("app").traffic
    assert (left.replies, left.feedback_counts["edit"]) == (1, 1)
    assert (b"ann-" in stored_bytes(tmp_path), b"bob-said" in stored_bytes(tmp_path)) == (
        False,
        True,
    )
    admin.delete_channel("app")
    assert b"bob-" not in stored_bytes(tmp_path)


def test_a_voided_users_feedback_and_pairs_count_for_nothing(admin, shop, site):
    admin.set_channel("app", site.deploy("m"), keep_chats=True)
    shop.feedback(shop.channel_chat("app", "Hi", user_id="troll"), "edit", "Rubbish")
    assert admin.void_voter("troll").replies == 1
    assert (pairs_of(site), admin.channel("app").traffic[0].feedback_rates) == ([], {})
    admin.restore_voter("troll")
    assert len(pairs_of(site)) == 1


@on_both_databases
def test_replies_go_with_their_feedback_after_the_retention_period(local, site):
    local.set_channel("app", site.deploy("m"), keep_chats=True)
    local.feedback(reply := local.channel_chat("app", "Hi"), "edit", "Better")
    replies = site.registry.channel_replies
    replies.purge(now() - timedelta(hours=1))
    assert (replies.count_before(now()), len(pairs_of(site))) == (1, 1)
    replies.purge(now())
    assert (pairs_of(site), code_of(local.feedback, reply, "up")) == ([], "reply_not_found")


def test_a_chat_needs_no_write_and_is_stored_once_the_registry_takes_it(admin, shop, site):
    admin.set_channel("app", site.deploy("m"))
    add, is_down = site.registry.channel_replies.add, True

    def losing_its_answer(attempts):
        add(attempts)
        if is_down:
            raise TransientError("registry_unavailable", "It is away.", "Wait.")

    site.registry.channel_replies.add = losing_its_answer
    shop.channel_chat("app", "Hi"), admin.channel("app"), shop.channel_chat("app", "Hi")
    is_down = False
    assert admin.channel("app").traffic[0].replies == 2


def test_one_user_counts_for_no_more_than_the_voters_cap():
    crowd = [PastAttempt("a", FIRST_PSEUDONYM + n, 1, None, ()) for n in range(1, 471)]
    flood = [PastAttempt("a", FIRST_PSEUDONYM, 1, None, ("down",))] * 5000
    (shown,) = traffic(lineup(a=1), crowd + flood, ())
    assert shown.feedback_counts["down"] == 5000
    assert shown.feedback_rates["down"].value == pytest.approx(30 / 500)


def test_the_intervals_are_the_published_ones():
    """Newcombe (1998) gives the exact one for 81 of 263. For the median of 100, ranks 40 and 61."""
    attempts = [
        PastAttempt("a", FIRST_PSEUDONYM + n, n, None if n <= 100 else "x", ())
        for n in range(1, 101)
    ]
    attempts += [
        PastAttempt("b", FIRST_PSEUDONYM + n, 1, "x" if n < 81 else None, ()) for n in range(263)
    ]
    a, b = traffic(lineup(a=1, b=1), attempts, ())
    assert (a.median_seconds.low, a.median_seconds.value, a.median_seconds.high) == (40, 50.5, 61)
    assert (b.error_rate.low, b.error_rate.high) == pytest.approx((0.2527, 0.3676), abs=1e-4)
    assert a.share.value == pytest.approx(100 / 282)


def test_an_interval_covers_the_truth_though_users_differ():
    rng, voters, covered = np.random.default_rng(0), np.repeat(range(40), 20), 0
    for _ in range(200):
        hits = 1.0 * (rng.random(800) < rng.beta(0.6, 1.4, 40)[voters])
        share = EffectiveCounts.of(hits, voters.tolist(), np.ones(800)).share()
        covered += share.low <= 0.3 <= share.high
    assert 180 <= covered < 200
