"""The dashboard's cookie is a session, which every server on the store can end."""

from contextlib import closing

import pytest
from sqlalchemy import text
from support.dashboard import signed_in, token_of, visitor

from evalgate.service.accounts.keys import revoke_key
from evalgate.store.database import Store


@pytest.mark.slow
def test_a_copied_cookie_ends_with_its_session(serve, database_url):
    server = serve(db=database_url, args=["--no-worker"])
    other = serve(db=database_url, args=["--no-worker"])

    def works(secret):
        with visitor(other.url) as client:
            client.cookies.set(f"evalgate_key_{other.port}", secret)
            return client.get("/runs").status_code == 200

    second_key = server.make_key()
    with (
        signed_in(server) as owner,
        signed_in(server) as elsewhere,
        signed_in(server, second_key) as colleague,
        closing(Store(server.root, server.db)) as store,
    ):
        [copied], [kept], [revoked] = (c.cookies.values() for c in (owner, elsewhere, colleague))
        assert [works(s) for s in (copied, kept, revoked, server.key)] == [True, True, True, False]
        with server.http(copied) as api:
            assert api.get("/v1/eval/suites").status_code == 401

        owner.post("/signout", data={"token": token_of(owner)})
        revoke_key(store, second_key)
        assert [works(s) for s in (copied, kept, revoked)] == [False, True, False]

        with store.write("keys") as connection:
            assert kept not in str(
                connection.execute(text("SELECT * FROM dashboard_sessions")).all()
            )
            connection.execute(
                text("UPDATE dashboard_sessions SET expires_at = expires_at - 30 * 86400")
            )
        assert not works(kept)
