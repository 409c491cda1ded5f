"""No model that the manual, the examples or a message names is deprecated by its maker."""

import inspect
import re

import pytest
from anthropic._data import DEPRECATED_MODELS
from openai.types.shared import chat_model
from support.project import REPO

NAME = re.compile(r"\b(?:gpt|claude|gemini|text-embedding)-[\w.-]*\w")


def of_openai():
    return set(re.findall(r'"([\w.-]+)"', inspect.getsource(chat_model).split("Deprecated")[1]))


def of_anthropic():
    return set(DEPRECATED_MODELS)


def of_pydantic_ai():
    """Google's SDK has no list, and Anthropic's forgets a model once it is retired."""
    tables = pytest.importorskip("pydantic_ai.providers._model_deprecations")
    return {m for name, table in vars(tables).items() if name.isupper() for m in table}


@pytest.mark.parametrize("listed", [of_openai, of_anthropic, of_pydantic_ai])
def test_no_deprecated_model_is_named(listed):
    deprecated = listed()
    assert deprecated
    folders = (REPO / name for name in ("docs", "examples", "src", "benchmarks"))
    paths = [REPO / "README.md", REPO / "action.yml", *(p for f in folders for p in f.rglob("*"))]
    named = {
        (str(path.relative_to(REPO)), name)
        for path in paths
        if path.suffix in (".md", ".py", ".yml", ".yaml", ".toml", ".html")
        and "node_modules" not in path.parts
        for name in NAME.findall(path.read_text(encoding="utf-8"))
    }
    assert named
    assert not {found for found in named if found[1] in deprecated}
