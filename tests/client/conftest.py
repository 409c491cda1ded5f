import os

import pytest
from support.server import servers

from evalgate import Client


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with servers(tmp_path_factory.mktemp("server")) as serve:
        yield serve()


@pytest.fixture
def clean_folder(project, monkeypatch):
    for name in os.environ.keys() - project.env.keys():
        monkeypatch.delenv(name)
    monkeypatch.chdir(project.root)


@pytest.fixture
def key(server, tmp_path):
    """A key to an account that no other test sees."""
    return server.make_key(account=tmp_path.name)


@pytest.fixture(params=["local", "http"])
def client(request, clean_folder):
    remote = request.param == "http"
    address = (
        (request.getfixturevalue("server").url, request.getfixturevalue("key")) if remote else ()
    )
    with Client(*address) as opened:
        yield opened
