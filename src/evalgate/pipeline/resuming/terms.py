"""Describes what an invocation was asked to do, so that a later one can repeat and compare it."""

import dataclasses
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from evalgate.definitions.suite import graders_of
from evalgate.pipeline.local import LocalJob
from evalgate.pipeline.selection import Selection
from evalgate.pipeline.settings import Settings
from evalgate.reports.files import REPORT_KINDS
from evalgate.schema.errors import ConfigError
from evalgate.schema.jsonvalue import JsonObject, canonical, readable, sha256
from evalgate.schema.paths import relative_path
from evalgate.schema.secrets import mask
from evalgate.schema.text import plural, shorten
from evalgate.schema.version import __version__
from evalgate.targets.base import DefinedTarget

# The settings on which a result, or whether it is decided, depends.
_FIXED = (
    "model",
    "judge_model",
    "judge_models",
    "strict",
    "require_verdicts",
    "timeout",
    "repeats",
    "apps",
    "prices",
    "record",
    "replay",
    "url",
    "db",
    "deployed",
)
_PATHS = (*REPORT_KINDS, "baseline", "record", "replay")
# A URL's user and password, and its query.
_CREDENTIALS = r"(?<=://)[^/]*:.*@|\?.*(?i:pass|key|token|secret).*"
# The variables by which an app usually chooses its model.
_MODEL_VARIABLE = r"(?!EVALGATE_)(\w+_)?(MODEL|DEPLOYMENT)(_NAME|_ID)?"


def saved_flags(flags: Mapping[str, Any], root: Path) -> JsonObject:
    """The flags that were typed, with paths from the root. None stands for one with a secret."""
    saved: JsonObject = {}
    for name, value in flags.items():
        if value in (None, [], ()):
            continue
        if _is_relative_path(name, value) and (name != "baseline" or os.path.lexists(value)):
            saved[name] = {"path": relative_path(value, root)}
        else:
            value = str(value) if isinstance(value, Path) else value
            saved[name] = value if _shown(value) == _text(value) else None
    return saved


def restored_flags(saved: JsonObject, root: Path) -> dict[str, Any]:
    return {
        name: relative_path(root / value["path"]) if isinstance(value, dict) else value
        for name, value in saved.items()
    }


def _is_relative_path(name: str, value: Any) -> bool:
    return name in _PATHS and value not in ("", "off") and not os.path.isabs(value)


def saved_selection(selection: Selection) -> JsonObject:
    """The filters that were typed."""
    values = {field.name: getattr(selection, field.name) for field in dataclasses.fields(selection)}
    del values["typed_in"], values["settings"], values["failures"]
    return {
        name: [*value] if isinstance(value, list | tuple) else value
        for name, value in values.items()
        if value
    }


def fixed_settings(settings: Settings) -> dict[str, str]:
    """Each thing that must be the same on resuming, by the name that a message gives it."""
    fixed = {"evalgate's version": __version__}
    for name in _FIXED:
        if value := getattr(settings, name):
            value = relative_path(value, settings.root) if name in _PATHS else value
            fixed[flag_of(name)] = _shown(value)
    for name, provider in (settings.providers or {}).items():
        # Its limits and its key may be what had to be put right.
        where = [provider.kind, provider.base_url, provider.options, provider.models]
        fixed[f"the provider {name}"] = _shown(where)
    if settings.variant_models:
        fixed["--model"] = _shown(", ".join(settings.variant_models))
    for name, value in os.environ.items():
        if value and re.fullmatch(_MODEL_VARIABLE, name):
            fixed[f"the variable {name}"] = _shown(value)
    return fixed


def flag_of(name: str) -> str:
    return "--app" if name == "apps" else "--" + name.replace("_", "-")


def _text(value: Any) -> str:
    return "on" if value is True else value if isinstance(value, str) else readable(value)


def _shown(value: Any) -> str:
    return mask(re.sub(_CREDENTIALS, "", _text(value)))


def setting_changes(before: Mapping[str, str], now: Mapping[str, str]) -> Iterator[str]:
    for name in {**before, **now}:
        if (old := before.get(name, "not set")) != (new := now.get(name, "not set")):
            yield f"{name} was {shorten(old)}, and is now {shorten(new)}"


def suite_terms(job: LocalJob) -> JsonObject:
    plan, target = job.plan, job.plan.target
    cases = "\n".join(f"{entry.case.name}\0{entry.fingerprint}" for entry in plan.entries)
    return {
        "definition": job.content_hash or job.suite.stored_hash(),
        "target": target.stored_form()[1] if isinstance(target, DefinedTarget) else None,
        "count": len(plan.entries),
        "cases": sha256(canonical(cases)),
        "repeats": plan.repeats,
        "timeout": plan.runtime.timeout,
        "judges": _default_judges(job),
    }


def _default_judges(job: LocalJob) -> list[str]:
    """The models of the judges and simulated users that pin none, which depend on the keys set."""
    graders = graders_of(job.plan.entries)
    users = [entry.case.user for entry in job.plan.entries if entry.case.user]
    callers = [*users, *(each for each in graders if each.calls_model)]
    if any(not getattr(each, "model", None) for each in callers):
        from evalgate.graders.judging.asking import default_judges

        runtime = job.plan.runtime
        options = runtime.options
        with suppress(ConfigError):
            if not options.judge_model and not options.judge_models:
                return default_judges(runtime.models, None, ())
    return []


def suite_changes(before: JsonObject, now: JsonObject) -> Iterator[str]:
    for name in {**before, **now}:
        old, new, suite = before.get(name), now.get(name), f"the suite {shorten(name)!r}"
        if old is None or new is None:
            yield f"{suite} is {'no longer' if old else 'newly'} selected"
        elif old["definition"] != new["definition"]:
            yield f"{suite} has changed: its cases, graders, thresholds or settings"
        elif old["target"] != new["target"]:
            yield f"the target of {suite} has changed"
        elif old["cases"] != new["cases"]:
            counts = f"{plural(new['count'], 'case')}, where it had {old['count']:,}"
            yield f"the filters, or cases added in the store, select others of {suite}: {counts}"
        else:
            for key in ("repeats", "timeout", "judges"):
                if old[key] != new[key]:
                    was = f"{readable(old[key])}, and now has {readable(new[key])}"
                    yield f"{suite} had the {key} {was}"
