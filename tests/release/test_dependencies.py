"""A library that arrives only as another's dependency can vanish with that one's next release."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support.project import REPO

PROJECT = tomllib.loads((REPO / "pyproject.toml").read_text(encoding="utf-8"))["project"]
SOURCE = REPO / "src" / "evalgate"
EXTRAS = {"server": "server", "worker": "server", "mcp": "mcp"}
READERS = {"workbook.py": "xlsx", "parquet.py": "parquet", "local_embeddings.py": "embeddings"}
READERS |= {
    "aws.py": "bedrock",
    "bedrock.py": "bedrock",
    "boto.py": "bedrock",
    "azure.py": "azure",
    "vertex.py": "vertex",
    "otlp.py": "otel",
    "filters.py": "cel",
}
# The plugin is loaded by these, so they are there whenever it runs.
PLUGIN_HOSTS = {"pytest", "pytest-xdist"}


def requirements(extra=None):
    lines = PROJECT["dependencies"] + PROJECT["optional-dependencies"].get(extra, [])
    return [Requirement(line) for line in lines]


def imported(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_every_imported_library_is_declared_where_it_is_used():
    providers = packages_distributions()
    undeclared = []
    for path in SOURCE.rglob("*.py"):
        layer = path.relative_to(SOURCE).parts[0]
        extra = READERS.get(path.name) or EXTRAS.get(layer)
        declared = {canonicalize_name(each.name) for each in requirements(extra)}
        if layer.startswith("pytest_"):
            declared |= PLUGIN_HOSTS
        for module in set(imported(path)) - sys.stdlib_module_names - {"evalgate"}:
            if declared.isdisjoint(map(canonicalize_name, providers.get(module, []))):
                undeclared.append(f"{path.relative_to(REPO)}: {module}")
    assert undeclared == []


def test_every_dependency_has_a_lower_bound():
    for extra in {*EXTRAS.values(), *READERS.values()}:
        for requirement in requirements(extra):
            assert ">=" in {clause.operator for clause in requirement.specifier}, requirement
