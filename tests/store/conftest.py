import pytest
from support.stored import Blocking


@pytest.fixture
def backend(tmp_path):
    with Blocking(tmp_path) as opened:
        yield opened


@pytest.fixture
def db_file(tmp_path):
    return tmp_path / ".evalgate" / "evalgate.db"
