import sys

import pytest

from evalgate import load_suites

APP = """
import contextlib
from evalgate import flow, tool

LIMIT = 3

def triage(message): return f"ticket: {message}"
def is_short(run): return len(run.text) < 40
def words(run): return len(run.text.split())
def letters(texts): return [[len(text), 1] for text in texts]
def request(variables, messages): return {"q": variables["message"]}

@tool
def look_up(order: str): return "found"

@flow("desk")
async def desk(ctx, message): return message

@contextlib.contextmanager
def fresh(*_): yield
"""


@pytest.fixture
def load(project, monkeypatch):
    """Loads a YAML suite in this process, beside the module `helpdesk`."""
    project.write("helpdesk.py", APP)
    monkeypatch.chdir(project.root)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "path_hooks", [*sys.path_hooks])

    def load(text, name="triage.eval.yaml"):
        path = project.write(name, text if isinstance(text, str) else "")
        if isinstance(text, bytes):
            path.write_bytes(text)
        (suite,) = load_suites(path)
        return suite

    yield load
    for name, module in [*sys.modules.items()]:
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(project.root)):
            del sys.modules[name]
