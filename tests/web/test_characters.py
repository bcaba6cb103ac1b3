"""The routes for characters, and the one body that may be larger than the rest."""

import http.client
import json

from audition.characters.refusals import MAX_CARD_BYTES
from audition.web import edge
from tests.support.cards import card, encoded, png
from tests.support.gateway import refusal


def sent(site, length, key=None, body=None, **headers):
    """Send a request that declares this length, whatever its body, and return the refusal."""
    connection = http.client.HTTPConnection(site.url.removeprefix("http://"), timeout=10)
    headers |= {"Content-Length": length} | ({"Authorization": f"Bearer {key}"} if key else {})
    connection.request("POST", "/characters/read", body, headers)
    with connection.getresponse() as answer:
        found = answer.status, json.load(answer)["error"]["code"]
    connection.close()
    return found


def test_a_voter_lists_characters_and_reads_a_card_up_to_the_limit(site):
    voter = site.caller("guest", "voter")
    assert "Sprocket" in [each["name"] for each in voter.get("/characters").json()]
    file = png(chara=encoded(card(first_mes="Hi <USER>"))).ljust(MAX_CARD_BYTES)
    wanted = {"name": "Ada", "memory": "", "prompt": "", "greeting": "Hi {{user}}", "notes": []}
    assert voter.post("/characters/read", content=file).json() == wanted
    for content in (file + b" ", iter([file, b" "])):
        assert refusal(voter.post("/characters/read", content=content)) == (413, "card_too_large")
    assert refusal(voter.post("/characters/read", content=png())) == (422, "card_missing")
    assert refusal(voter.post("/battles", content=file)) == (413, "request_too_large")


def test_a_card_is_waited_for_only_with_a_key_and_only_until_the_deadline(site, monkeypatch):
    monkeypatch.setattr(edge, "BODY_SECONDS", 0.05)
    key = site.key("guest", "voter")
    assert sent(site, 1000) == (401, "key_missing")
    assert sent(site, 1000, site.key("app", "app")) == (403, "forbidden")
    assert sent(site, 1000, key) == (400, "request_malformed")
    assert sent(site, MAX_CARD_BYTES + 1, key) == (413, "card_too_large")
    assert sent(site, MAX_CARD_BYTES + 1, key, Connection="close") == (413, "card_too_large")


def test_an_oversized_card_gets_its_message_on_a_connection_that_closes(site):
    body, key = bytes(MAX_CARD_BYTES + 1), site.key("guest", "voter")
    assert sent(site, len(body), key, body, Connection="close") == (413, "card_too_large")
