"""Reads a YAML file's suites, by calling `define_eval` with its keys."""

import dataclasses
import re
from collections.abc import Collection
from pathlib import Path
from types import ModuleType
from typing import Any

from evalgate.definitions.calibration import define_calibration
from evalgate.definitions.case import Case, Source
from evalgate.definitions.casefiles.faults import Fault, located
from evalgate.definitions.casefiles.yamlfile import Node
from evalgate.definitions.filenames import NotASuite, file_id
from evalgate.definitions.imports import Importer
from evalgate.definitions.suite import Suite, define_eval, forget_definition
from evalgate.definitions.suitefiles.cases import read_cases, read_graders
from evalgate.definitions.suitefiles.document import (
    SuiteParser,
    at,
    children,
    fault_at,
    fields,
    find,
    listed,
    read_documents,
)
from evalgate.definitions.suitefiles.keys import CALIBRATION_KEYS, SUITE_KEYS
from evalgate.definitions.suitefiles.references import References
from evalgate.definitions.suitefiles.targets import read_target
from evalgate.definitions.suitefiles.thresholds import read_threshold
from evalgate.graders.base import snake_case
from evalgate.schema.errors import DefinitionError
from evalgate.schema.spelling import near_miss

_OTHERWISE = "If the file is no suite, rename it or list it under `exclude`."
_NO_SUITE = f"a suite is an object with the keys `target` and `cases`. {_OTHERWISE}"


class _NoSuite(Fault):
    """The file is valid YAML, and holds something else."""


def import_suites(file: Path, importer: Importer) -> ModuleType:
    """Load a YAML file as a module, which holds its `suites` and the Python that they name."""
    importer.activate(file)
    references = References(file, importer)
    try:
        documents, parser = read_documents(file)
        if not documents:
            raise Fault(None, f"the file is empty, but {_NO_SUITE}")
        suites = [_suite(_own_keys(each, parser), file, references) for each in documents]
    except Fault as fault:
        error = located(file, fault.line, fault)
        raise (NotASuite(str(error)) if isinstance(fault, _NoSuite) else error) from None
    members = vars(references.module)
    if "suites" in members:
        references.keep("named suites", members["suites"])
    members["suites"] = suites
    return references.module


def _own_keys(document: Node, parser: SuiteParser) -> Node:
    """Leave out the keys that are there for editors, or to hold anchors."""
    given = children(document)
    if given.keys() >= {"prompts", "providers"}:
        raise Fault(
            document.line,
            "this is a promptfoo configuration. Give it another name, and convert it with "
            "`evalgate import promptfoo`.",
        )
    if not any(key in ("target", "grader") or near_miss(key, ["target"]) for key in given):
        raise _NoSuite(document.line, f"it has no target: {_NO_SUITE}")

    def is_aside(key: str, node: Node) -> bool:
        if snake_case(key) in (*SUITE_KEYS, "grader") or near_miss(key, SUITE_KEYS):
            return False
        return key == "$schema" or key.startswith(("x-", ".")) or parser.is_reused(node)

    kept = {key: node for key, node in given.items() if not is_aside(key, node)}
    value = {key: node.value for key, node in kept.items()}
    return document._replace(value=value, items=[*kept.values()])


def _suite(document: Node, file: Path, references: References) -> Suite:
    is_calibration = "grader" in document.value and "target" not in document.value
    given = fields(document, CALIBRATION_KEYS if is_calibration else SUITE_KEYS)
    required = ("name", "grader", "cases", "thresholds") if is_calibration else ("target", "cases")
    _require(document, given, required)
    arguments: dict[str, Any] = {
        k: each.value for k, each in given.items() if each.value is not None
    }
    if type(arguments.get("name")) in (int, float):
        arguments["name"] = given["name"].origin.value
    if not is_calibration:
        name = arguments.get("name")
        name = name if isinstance(name, str) and name.strip() else file_id(file.name)
        arguments["target"] = read_target(given["target"], name, references)
    for key in ("graders", "grader"):
        if key in arguments:
            arguments[key] = read_graders(given[key], references, key)
    for key in ("around_suite", "around_case"):
        if key in arguments:
            with at(given[key]):
                arguments[key] = references.load(arguments[key])
    thresholds = listed(given.get("thresholds"))
    arguments["thresholds"] = [read_threshold(each, str(file)) for each in thresholds]
    cases = read_cases(given["cases"], file, references)
    arguments["cases"] = [case for case, _ in cases]
    try:
        suite = (define_calibration if is_calibration else define_eval)(**arguments)
        if "promptfoo" in children(given.get("target", document)):
            arguments["target"].require_variants([variant.name for variant in suite.variants])
    except DefinitionError as error:
        raise _placed(error, document, cases, file) from None
    forget_definition(suite)
    return dataclasses.replace(suite, source=Source(str(file), document.line))


def _require(document: Node, given: dict[str, Node], keys: Collection[str]) -> None:
    for key in keys:
        if key not in given:
            raise Fault(document.line, f"the key {key!r} is missing. Add it at the margin.")
        if given[key].value is None:
            raise fault_at(given[key], f"{key!r} is empty. Indent its lines under it.")


def _placed(
    error: DefinitionError, document: Node, cases: list[tuple[Case, Node]], file: Path
) -> Fault:
    """Find the line of an error of `define_eval`, which counts the cases of case files too."""
    message = re.sub(rf"{re.escape(str(file))}:\d+: ", "", str(error))
    if of_case := re.match(r"cases\[(\d+)\]", error.path):
        case, entry = cases[int(of_case[1])]
        is_here = case.source and case.source.file == str(file)
        return fault_at(find(entry, error.path[of_case.end() :]) if is_here else entry, message)
    places = (f"{case.source.file}:{case.source.line}: " for case, _ in cases if case.source)
    for place, (_, entry) in zip(places, cases, strict=True):
        if place in str(error):
            return fault_at(find(entry, error.path), message)
    return fault_at(find(document, error.path), message)
