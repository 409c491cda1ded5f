import pytest

from evalgate import load_cases


@pytest.fixture
def load(tmp_path):
    """Saves `content` byte for byte, and loads it."""

    def load(suffix, content, **options):
        file = tmp_path / f"cases.{suffix}"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_cases(file, **options)

    return load
