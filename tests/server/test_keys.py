from contextlib import closing

import pytest

from evalgate.schema.errors import ConfigError
from evalgate.schema.refusals import NotFound, Unauthorized
from evalgate.service.accounts.keys import all_keys, authenticate, create_key, revoke_key
from evalgate.service.operation import SCOPES
from evalgate.store.database import Store


def test_a_key_names_its_caller_until_it_is_revoked(tmp_path, database_url):
    with closing(Store(tmp_path, database_url)) as store:
        narrow, wide = create_key(store, "acme", ["evals:read"], 5), create_key(store)
        caller = authenticate(store, narrow)
        assert (caller.account, caller.scopes, caller.daily_limit) == ("acme", ("EVALS:READ",), 5)
        assert revoke_key(store, narrow) == revoke_key(store, caller.key_id) == caller.key_id
        for refused in (narrow, caller.key_id, "\0\ud800"):
            with pytest.raises(Unauthorized):
                authenticate(store, refused)
        with pytest.raises(NotFound, match="keys list"):
            revoke_key(store, "\0")
        assert authenticate(store, wide).scopes == SCOPES
        assert [bool(key.revoked_at) for key in all_keys(store)] == [True, False]


@pytest.mark.parametrize(
    ("account", "scopes", "message"),
    [("a", ["EVAL:READ"], "mean 'EVALS:READ'"), (" ", [], "printable"), ("a\0", [], "printable")],
)
def test_a_bad_account_or_scope_makes_no_key(tmp_path, account, scopes, message):
    store = Store(tmp_path)
    with pytest.raises(ConfigError, match=message):
        create_key(store, account, scopes)
    assert all_keys(store) == []
