"""Gathers a configuration's tests from its files and scenarios, and applies `defaultTest`."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from evalgate.definitions.casefiles.faults import TOO_MANY, Fault, located
from evalgate.definitions.casefiles.formats import read_values
from evalgate.definitions.promptfoo import files
from evalgate.definitions.promptfoo import javascript as js
from evalgate.importers.promptfoo.config import References, as_list, unknown_key
from evalgate.importers.promptfoo.context import Import
from evalgate.importers.promptfoo.tables import read_row
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.limits import MAX_CASES
from evalgate.schema.paths import relative_path
from evalgate.schema.text import quote

_MAPS = ("vars", "options", "metadata")
_INHERITED = ("threshold", "prompts", "provider", "providers", "assertScoringFunction")
_KEYS = ("description", "assert", "providerOutput", *_MAPS, *_INHERITED)
_SCENARIO_KEYS = ("description", "config", "tests")


class Test(NamedTuple):
    fields: JsonObject
    faults: tuple[str, ...] = ()
    # Whether it only holds the place of tests that could not be read.
    is_missing: bool = False


class Tests:
    def __init__(self, job: Import, references: References) -> None:
        self._job = job
        self._references = references

    def of(self, config: JsonObject) -> list[Test]:
        """List the tests in promptfoo's order, each with the defaults applied."""
        given = (
            files.with_files(d, self._job.folder)
            if isinstance(d := config.get("defaultTest"), str)
            else d
        )
        default = self._test(given or {}, self._job.folder, "defaultTest")
        tests = list(self._listed(config.get("tests")))
        for scenario in self._flat(config.get("scenarios")):
            tests += self._scenario(scenario, default)
            _check_count(len(tests))
        if not tests and (config.get("tests") or config.get("scenarios")):
            raise DefinitionError("its 'tests' and 'scenarios' hold no test. Add one.")
        return [_with_defaults(test, default) for test in tests or [self._test({}, Path())]]

    def _flat(self, given: Json) -> list[Json]:
        loaded = (
            files.with_files(e, self._job.folder) if isinstance(e, str) else e
            for e in as_list(given)
        )
        return [item for each in loaded for item in as_list(each)]

    def _scenario(self, given: Json, default: Test) -> Iterator[Test]:
        scenario = files.require(given, dict, "a scenario", "a map with 'config' and 'tests'")
        unknown = [key for key in scenario if key not in _SCENARIO_KEYS]
        faults = tuple(unknown_key(key, "a scenario", _SCENARIO_KEYS) for key in unknown)
        tests = list(self._listed(scenario.get("tests") or [{}]))
        shares = self._flat(scenario.get("config"))
        if not shares:
            raise DefinitionError("a scenario needs a list under 'config', such as [{vars: {...}}]")
        _check_count(len(shares) * len(tests))
        for each in shares:
            shared = self._test(each, self._job.folder, "a scenario's config")
            for test in tests:
                fields = default.fields | shared.fields | test.fields
                fields |= {key: shared.fields[key] | test.fields[key] for key in _MAPS}
                fields["assert"] = shared.fields["assert"] + test.fields["assert"]
                yield Test(fields, faults + shared.faults + test.faults, test.is_missing)

    def _listed(self, given: Json) -> Iterator[Test]:
        for entry in as_list(given):
            source = entry.get("path") if isinstance(entry, dict) else entry
            if not isinstance(source, str):
                yield self._test(entry, self._job.folder)
            elif files.is_code(source) or "://" in source.removeprefix(files.SCHEME):
                name = source.removeprefix(files.SCHEME).partition("?")[0]
                test = self._test({"description": f"tests from {name}"}, Path())
                how = "a program makes" if files.is_code(source) else "are not in a local file"
                yield Test(test.fields, (f"the tests from {name}, which {how}",), is_missing=True)
            else:
                path, _, sheet = source.partition("#") if ".xls" in source else (source, "", "")
                for file in files.find(self._job.folder, path):
                    yield from self._in_file(file, sheet or None)

    def _in_file(self, file: Path, sheet: str | None) -> Iterator[Test]:
        suffix = file.suffix.lower()
        if suffix == ".csv":
            rows = files.read_table(file)
        elif suffix in (".xlsx", ".xls", ".jsonl"):
            try:
                rows = [row for _, row in read_values(file, (), sheet)]
            except Fault as fault:
                raise located(file, fault.line, fault) from None
        elif suffix in files.DATA:
            rows = as_list(self._references.resolved(files.read_data(file), file.resolve()))
        else:
            raise located(file, None, "tests are read from YAML, JSON, JSONL, CSV and .xlsx files")
        if not rows:
            raise located(file, None, "the file holds no test. Add one, or leave the file out.")
        _check_count(len(rows))
        for number, row in enumerate(rows, 1):
            try:
                if suffix in (".csv", ".xlsx"):
                    cells = {name: js.join([cell], "") for name, cell in row.items()}
                    row = {"description": f"Row #{number}"} | read_row(cells)
                yield self._test(files.with_files(row, self._job.folder), file.parent)
            except DefinitionError as error:
                raise error.within(f"{relative_path(file)}: test {number}") from None

    def _test(self, given: Json, folder: Path, what: str = "a test") -> Test:
        fields = dict(files.require(given, dict, what, "a map with 'vars' and 'assert'"))
        if isinstance(fields.get("vars"), str | list):
            variables: JsonObject = {}
            for name in as_list(fields["vars"]):
                if not isinstance(name, str):
                    raise DefinitionError(
                        f"'vars' is a list that holds {quote(name, 60)}. Remove the dashes."
                    )
                for file in files.find(folder, name):
                    loaded = files.with_files(files.read_data(file), self._job.folder)
                    variables |= files.require(loaded, dict, file.name, "a map of variables")
            fields["vars"] = variables
        for key in _MAPS:
            fields[key] = files.require(fields.get(key), dict, f"{key!r} of {what}", "a map")
        fields["assert"] = files.require(
            fields.get("assert"),
            list,
            f"'assert' of {what}",
            "a list, with a dash before each type",
        )
        faults = [unknown_key(key, what, _KEYS) for key in fields if key not in _KEYS]
        return Test({key: v for key, v in fields.items() if v is not None}, tuple(faults))


def _with_defaults(test: Test, default: Test) -> Test:
    if test.is_missing:
        return test
    own, shared = test.fields, default.fields
    fields = {key: shared[key] for key in _INHERITED if key in shared} | own
    fields |= {key: shared[key] | own[key] for key in _MAPS}
    for key in ("prefix", "suffix"):
        if affix := own["options"].get(key) or shared["options"].get(key):
            fields["options"][key] = affix
    inherits = own["options"].get("disableDefaultAsserts") is not True
    fields["assert"] = [*(shared["assert"] if inherits else ()), *own["assert"]]
    return Test(fields, default.faults + test.faults)


def _check_count(count: int) -> None:
    if count > MAX_CASES:
        raise DefinitionError(TOO_MANY)
