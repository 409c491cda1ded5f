import sys

import pytest
from jsonschema import Draft7Validator

from evalgate import load_suites
from evalgate.definitions.suitefiles.document import children, read_documents
from evalgate.definitions.suitefiles.schema import suite_schema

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


@pytest.fixture(scope="session")
def validator():
    return Draft7Validator(suite_schema())


@pytest.fixture
def load(project, monkeypatch, validator):
    """Loads a YAML suite in this process, beside the module `helpdesk`. It must fit the schema."""
    project.write("helpdesk.py", APP)
    monkeypatch.chdir(project.root)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "path_hooks", [*sys.path_hooks])

    def load(text, name="triage.eval.yaml"):
        path = project.write(name, text if isinstance(text, str) else "")
        if isinstance(text, bytes):
            path.write_bytes(text)
        (suite,) = load_suites(path)
        (document,), parser = read_documents(path)
        # An editor cannot tell a key that only holds anchors from a slip.
        keys = children(document).items()
        validator.validate(
            {k: n.value for k, n in keys if k in ("target", "cases") or not parser.is_reused(n)}
        )
        return suite

    yield load
    for name, module in [*sys.modules.items()]:
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(project.root)):
            del sys.modules[name]
