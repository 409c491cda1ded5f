import pytest
from hypothesis import settings
from support.local_model import LocalModel
from support.project import Project
from support.provider import Provider

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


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
