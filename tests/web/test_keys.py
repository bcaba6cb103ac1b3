"""An admin's management of keys through the gateway."""

import pytest

from audition import AuditionError, Client
from audition.client.connection import GatewayConnection
from tests.support.gateway import code_of


def test_an_admin_makes_and_revokes_keys_and_no_secret_gets_into_an_address(site, monkeypatch):
    admin = Client(site.url, site.key("operator", "admin"))
    key, invite = admin.create_key("ann"), admin.create_invite("Club")
    assert key.sign_in_url == f"{site.url}/sign-in#key={key.key}"
    assert Client(site.url, key.key).list() == []

    paths, post = [], GatewayConnection.post
    monkeypatch.setattr(
        GatewayConnection, "post", lambda s, path, body: paths.append(path) or post(s, path, body)
    )
    assert all(admin.revoke_key(pasted).revoked_at for pasted in (key.key, key.sign_in_url))
    assert code_of(admin.revoke_key, key.key.rpartition("_")[2]) == "key_not_found"
    admin.revoke_invite(invite.token)
    assert paths == [f"/keys/{key.key_id}/revoke"] * 2 + [f"/invites/{invite.invite_id}/revoke"]
    assert code_of(Client(site.url, key.key).list) == "key_invalid"


def test_an_admins_key_is_made_only_on_the_machine(site):
    admin = Client(site.url, site.key("operator", "admin"))
    with pytest.raises(AuditionError, match="forbidden") as refused:
        admin.create_key("thief", "Admin")
    assert "audition keys create NAME --role admin" in refused.value.fix
    assert len(admin.keys()) == 1
