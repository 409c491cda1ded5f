import os

import pytest
from hypothesis import settings
from support.browser import chromium, watched_page
from support.databases import KINDS, fresh_database
from support.local_model import LocalModel
from support.project import Project
from support.provider import Provider
from support.replies import check_replies
from support.server import servers

pytest_plugins = ["support.durable", "support.entry_points", "support.platforms", "support.stored"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
check_replies()
# google-auth reads it on import, which may be during collection.
os.environ["NO_GCE_CHECK"] = "true"


@pytest.fixture(scope="session", autouse=True)
def _state_folder(tmp_path_factory):
    """Keeps the lists of failed cases out of the home folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _no_cloud_credentials(tmp_path_factory):
    """Keeps the cloud libraries from this machine's credentials and from metadata servers."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AZURE_", "GOOGLE_", "CLOUD_ML_", "OLLAMA_", "OPENROUTER_")):
                patch.delenv(name)
        patch.setenv("AZURE_TOKEN_CREDENTIALS", "EnvironmentCredential")
        patch.setenv("CLOUDSDK_CONFIG", str(tmp_path_factory.mktemp("gcloud")))
        yield


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def provider():
    scripted = Provider()
    yield scripted
    scripted.close()
    assert not scripted.faults


@pytest.fixture(scope="session")
def local_model():
    return LocalModel.find()


@pytest.fixture(params=KINDS)
def database_url(request, tmp_path):
    with fresh_database(request.param, tmp_path) as url:
        yield url


@pytest.fixture
def serve(tmp_path):
    """Starts servers in the folder of `project`."""
    with servers(tmp_path) as start:
        yield start


@pytest.fixture(scope="module")
def module_serve(tmp_path_factory):
    """Starts servers that a whole module shares. Their folder is `module_serve.root`."""
    root = tmp_path_factory.mktemp("server")
    with servers(root) as start:
        start.root = root
        yield start


@pytest.fixture(scope="module")
def browser():
    """Playwright holds the thread's event loop until the module ends, so `asyncio.run` cannot."""
    with chromium() as started:
        yield started


@pytest.fixture
def browser_page(browser):
    with watched_page(browser) as page:
        yield page
