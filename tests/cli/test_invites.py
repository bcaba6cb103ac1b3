import json
import re


def test_an_invite_is_made_listed_and_revoked_by_its_link(audition):
    assert audition("invites", "list")[:2] == (0, "")
    assert audition("invites", "create", "Club", "--days", "0")[0] == 2
    status, printed, _ = audition("invites", "create", "Club", "--max-guests", "3", "--days", "0.5")
    link = re.search(r"GATEWAY/sign-in#invite=\S+", printed)[0]
    assert status == 0
    assert re.search("Club +0 of 3 +open", audition("invites", "list")[1])
    assert "is revoked" in audition("invites", "revoke", link, "--void")[1]
    (invite,) = json.loads(audition("--json", "invites", "list")[1])
    assert (invite["state"], "token" in invite) == ("revoked", False)
