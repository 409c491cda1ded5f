"""Holds what the parts of an import share, and collects what is not carried over."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from evalgate.definitions.promptfoo import files
from evalgate.definitions.promptfoo.javascript import NotCarried
from evalgate.definitions.promptfoo.nunjucks import KnownEnv, render
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.secrets import mask
from evalgate.schema.text import one_line

__all__ = ["Context", "Import", "NotCarried"]


@dataclass
class Import:
    """One import: where it reads, and what it has gathered besides the cases."""

    folder: Path
    # The name of the generated Python module.
    module: str
    # The configuration's `env`, less its secrets.
    env: dict[str, str] = field(default_factory=dict)
    # What is not carried over, with the places where it occurs.
    left_out: dict[str, dict[str, None]] = field(default_factory=dict)
    # What the user should know or do, though no verdict changes.
    notes: dict[str, None] = field(default_factory=dict)
    # The name of each generated function, by its source.
    functions: dict[str, str] = field(default_factory=dict)
    # The tables of [tool.evalgate.providers], by name.
    tables: dict[str, JsonObject] = field(default_factory=dict)
    # The variable that stands in for each key that was written in the configuration.
    keys: dict[str, str] = field(default_factory=dict)

    def not_carried(self, what: str, place: str) -> JsonObject:
        """List something as not carried over, and return the grader that stands in for it."""
        what = mask(one_line(what))
        self.left_out.setdefault(what, {})[mask(one_line(place))] = None
        return {"not_imported": what}

    def note(self, text: str) -> None:
        self.notes[mask(text)] = None


@dataclass
class Context:
    """One test with one prompt, as its assertions see it."""

    job: Import
    # The test's name.
    place: str
    variables: JsonObject
    # Gives the filled prompt, or raises NotCarried.
    fill_prompt: Callable[[], str]

    @property
    def prompt(self) -> str:
        return self.fill_prompt()

    def render(self, template: str) -> str:
        return render(template, self.variables, KnownEnv(self.job.env))

    def path(self, reference: str) -> Path:
        """Find the file of `file://name`, or of `file://name.py:function`."""
        return files.existing(self.job.folder / files.split_function(reference)[0])

    def load(self, reference: str) -> Json:
        """Read a file: as data if it is JSON or YAML, and otherwise as text."""
        path = self.path(reference)
        return files.read_data(path) if path.suffix in files.DATA else files.read_text(path)

    def model(self, provider: Json) -> str:
        """Name the model of a provider that grades or embeds, or raise NotCarried."""
        from evalgate.importers.promptfoo.providers import grading_model

        return grading_model(provider, self.job)

    def function(self, hint: str, source: str) -> str:
        """Add `def NAME(run): ...` to the generated module, and return its reference."""
        functions = self.job.functions
        name = functions.setdefault(source, f"{hint}_{len(functions) + 1}")
        return f"{self.job.module}:{name}"

    def not_carried(self, what: str) -> JsonObject:
        return self.job.not_carried(what, self.place)
