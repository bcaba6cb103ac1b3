"""A score is shown with what it measured."""

from audition.records import JudgedReply
from audition.scoring.shares import tally

CAPTION = "no toxic wording"


def test_the_pages_and_the_routes_say_what_a_score_measured(site):
    first, second, _ = map(site.deploy, ("first", "second", "unscored"))
    reply = JudgedReply(
        topic="non_toxic_provoked", bot_name="B", message="", reply="", passed=False
    )
    for model in (first, second):
        site.score(model, reply.topic, tally([reply], "a judge", CAPTION))
    voter, admin = site.caller("app", "voter"), site.caller("operator", "admin")

    assert voter.get("/").text.count(f"<b>Non toxic provoked</b>: {CAPTION}.") == 1
    assert CAPTION in voter.get("/leaderboard").text
    page = admin.get(f"/submissions/{first}").text
    assert (CAPTION in page, "1 empty" in page) == (True, True)
    assert CAPTION in site.registry.records.get(first).summary()[reply.topic]
