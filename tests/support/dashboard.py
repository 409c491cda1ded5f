"""The dashboard over plain HTTP, for tests that need no browser."""

import re
from contextlib import contextmanager

import httpx


def visitor(url):
    return httpx.Client(base_url=url, timeout=90, trust_env=False)


@contextmanager
def signed_in(server, key=None):
    """Gives a client that holds the cookie."""
    with visitor(server.url) as client:
        assert client.post("/signin", data={"key": key or server.key}).status_code == 303
        yield client


def token_of(client):
    """What each form sends as `token`. Any page holds it, even the one for a wrong address."""
    return re.search(r'name="token" value="(\w+)"', client.get("/nowhere").text)[1]
