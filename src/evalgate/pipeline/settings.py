"""Flags, then EVALGATE_* variables, then [tool.evalgate] in the nearest pyproject.toml."""

import json
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import field, fields
from pathlib import Path
from typing import Any, Literal

from evalgate.definitions.discovery import project_of, settings_table
from evalgate.llm.names import parse_model
from evalgate.llm.providers import Providers, all_providers
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import ConfigError, suggestion
from evalgate.schema.limits import MAX_REPEATS
from evalgate.schema.secrets import learn_secrets
from evalgate.schema.spelling import near_miss
from evalgate.targets.base import Otlp

# Each setting's value as it was written, and where.
_Written = dict[str, tuple[Any, str]]

_PREFIX = "EVALGATE_"
_MAX_LABEL = 200
_TRUTH = {"1": True, "true": True, "yes": True, "on": True}
_TRUTH |= {"0": False, "false": False, "no": False, "off": False}


def _switch(value: Any) -> bool:
    return _TRUTH[str(value).strip().lower()]


def _text(value: Any) -> str:
    if not isinstance(value, str | Path):
        raise TypeError
    return str(value)


def _folder(value: Any) -> str:
    if not (text := _text(value)).strip() or "\0" in text:
        raise ValueError
    return text


def _label(value: Any) -> str:
    if len(text := _text(value).strip()) > _MAX_LABEL or len(text.splitlines()) > 1:
        raise ValueError
    return text


def _texts(value: Any) -> tuple[str, ...]:
    items = value.split(",") if isinstance(value, str) else value
    return tuple(text for item in items if (text := _text(item).strip()))


def _hosts(value: Any) -> tuple[str, ...]:
    hosts = _texts(value)
    shape = r"([\w.*-]+|\[[\da-fA-F:.]+\])(:\d{1,5})?|[\da-fA-F]*:[\da-fA-F]*:[\da-fA-F:.]*"
    if not all(re.fullmatch(shape, host) for host in hosts):
        raise ValueError
    return hosts


def _whole(least: int, most: float = math.inf) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        if not least <= (count := int(str(value))) <= most:
            raise ValueError
        return count

    return parse


def _positive(value: Any, below: float = math.inf) -> float:
    if not 0 < (number := float(str(value))) < below:
        raise ValueError
    return number


def _probability(value: Any) -> float:
    return _positive(value, below=1)


def _rule(value: Any) -> str:
    if value not in ("any", "significant"):
        raise ValueError
    return str(value)


def _model(value: Any) -> str:
    """Check a model's name, and keep it as typed for `current_model()`."""
    parse_model(model := _text(value).strip())
    return model


def _models(value: Any) -> tuple[str, ...]:
    return tuple(map(_model, _texts(value)))


def _target_models(value: Any) -> tuple[str, ...]:
    """Read one model or several. One that is given twice runs once."""
    items = value.split(",") if isinstance(value, str) else value
    return tuple(dict.fromkeys(map(_model, items)))


def _prices(value: Any) -> dict[str, dict[str, float]]:
    table = dict(json.loads(value) if isinstance(value, str) else value)
    for rates in table.values():
        if set(rates) != {"input", "output"} or not all(
            type(rates[side]) in (int, float) and 0 <= rates[side] < math.inf for side in rates
        ):
            raise ValueError
    return table


def _providers(value: Any) -> Providers:
    from evalgate.pipeline.provider_tables import read_providers

    return read_providers(value)


def _setting(default: Any, parse: Callable[[Any], Any], wanted: str) -> Any:
    return field(default=default, metadata={"parse": parse, "wanted": wanted})


@dataclass(frozen=True)
class Settings:
    # The working folder, and the folder of the nearest pyproject.toml at or above it, or else of
    # the nested project that holds every selected suite.
    folder: Path
    root: Path
    # The settings that were given as flags.
    flagged: frozenset[str] = frozenset()
    # Whose [tool.evalgate] was read, if not the root's: one of several nested projects that agree.
    project: Path | None = None

    apps: tuple[str, ...] = _setting((), _texts, "a list of modules")
    exclude: tuple[str, ...] = _setting((), _texts, "a list of paths or patterns")
    strict: bool = _setting(False, _switch, "true or false")
    virtual: bool = _setting(False, _switch, "true or false")
    concurrency: int = _setting(8, _whole(1), "a whole number, 1 or more")
    timeout: float | None = _setting(None, _positive, "seconds above 0")
    junit: str | None = _setting(None, _text, "a path")
    json: str | None = _setting(None, _text, "a path")
    markdown: str | None = _setting(None, _text, "a path")
    html: str | None = _setting(None, _text, "a path")
    repeats: int | None = _setting(
        None,
        _whole(1, MAX_REPEATS),
        f"at least 1, or nothing would be checked, and at most {MAX_REPEATS:,}",
    )
    baseline: str | None = _setting(None, _text, "a JSON report, a run id or last")
    regression: Literal["any", "significant"] = _setting("any", _rule, "any or significant")
    alpha: float = _setting(0.05, _probability, "above 0 and below 1")
    confirm: bool = _setting(True, _switch, "true or false")
    allow_removed: bool = _setting(False, _switch, "true or false")
    label: str | None = _setting(None, _label, f"one line of at most {_MAX_LABEL} characters")
    db: str | None = _setting(None, _text, "a SQLAlchemy URL")
    url: str | None = _setting(None, _text, "the address of an evalgate server")
    deployed: bool = _setting(False, _switch, "true or false")
    # None if several were given. Those are in `variant_models`.
    model: str | None = _setting(None, _target_models, "a model, or a list of models")
    variant_models: tuple[str, ...] = ()
    judge_model: str | None = _setting(None, _model, "a model")
    judge_models: tuple[str, ...] = _setting((), _models, "a list of models")
    require_verdicts: bool = _setting(False, _switch, "true or false")
    store_prompts: bool = _setting(False, _switch, "true or false")
    max_retries: int = _setting(4, _whole(0, 20), "a whole number from 0 to 20")
    otlp_port: int = _setting(Otlp.port, _whole(1, 65535), "a port, from 1 to 65535")
    otlp_wait: float = _setting(Otlp.wait, _positive, "seconds above 0")
    prices: Mapping[str, Mapping[str, float]] | None = _setting(
        None, _prices, 'USD per million tokens, as in "model" = {input = 1.0, output = 2.0}'
    )
    providers: Providers | None = _setting(None, _providers, "tables of providers")
    # Absolute once loaded, and at most one of the two.
    record: str | None = _setting(None, _folder, "a folder")
    replay: str | None = _setting(None, _folder, "a folder")
    allow_hosts: tuple[str, ...] = _setting(
        (), _hosts, 'a list of hosts with no scheme or path, such as "db.internal" or "cache:6379"'
    )
    prune: bool = _setting(False, _switch, "true or false")
    max_cost: float | None = _setting(None, _positive, "US dollars above 0")

    @property
    def models(self) -> tuple[str, ...]:
        return (self.model,) if self.model else self.variant_models

    @property
    def metering_flags(self) -> str:
        """Those of --record, --replay and --max-cost that are in force, for a message."""
        flags = {"--record": self.record, "--replay": self.replay, "--max-cost": self.max_cost}
        return " and ".join(flag for flag, value in flags.items() if value)


_FIELDS = {f.name: f.metadata for f in fields(Settings) if f.metadata}


def load_settings(
    cwd: Path | None, *, root: Path | None = None, project: Path | None = None, **flags: Any
) -> Settings:
    """Read the settings. A flag that is None or empty was not given.

    `root` and `project` are a nested project's.
    """
    folder, outer_root = folders(cwd)
    root = root or outer_root
    given = {name: value for name, value in flags.items() if value not in (None, [], ())}
    for each in dict.fromkeys((root, outer_root)):
        _load_dotenv(each / ".env")
    _refuse_misspelt_variables()
    from_flags = {name: (value, "--" + name.replace("_", "-")) for name, value in given.items()}
    written = _from_pyproject(project or root) | _from_environment() | from_flags
    values = _parsed(written)
    if values.get("providers"):  # They name more variables as secret.
        for each in dict.fromkeys((root, outer_root)):
            learn_secrets(_peek_dotenv(each))
    _settle_recordings(values, project or root, given)
    if models := values.pop("model", ()):
        values |= {"variant_models": models} if len(models) > 1 else {"model": models[0]}
    if "db" in given:
        if "url" in given:
            raise ConfigError("--db has no effect with --url: the server has its own store.")
        values.pop("url", None)
    if given.get("deployed") and not values.get("url"):
        raise ConfigError(
            "--deployed grades a server's copy of a target, and no server is given. Add --url URL."
        )
    if not values.get("url"):  # A server has providers of its own.
        _require_known_providers(values, written)
    return Settings(folder, root, frozenset(given), project, **values)


def _require_known_providers(values: Mapping[str, Any], written: _Written) -> None:
    for name in ("model", "judge_model", "judge_models"):
        named = values.get(name) or ()
        for model in [named] if isinstance(named, str) else named:
            try:
                parse_model(model, all_providers(values.get("providers")))
            except ConfigError as error:
                raise ConfigError(f"{written[name][1]}: {error}") from None


def _settle_recordings(values: dict[str, Any], root: Path, flags: Mapping[str, Any]) -> None:
    """Keep one of `record` and `replay`: a flag for either overrides the project's other."""
    layers = (flags, _from_environment(), values)
    named = (
        [name for name in ("record", "replay") if name in layer and name in values]
        for layer in layers
    )
    chosen = next(filter(None, named), [])
    if len(chosen) == 2:
        raise ConfigError(
            "--record and --replay cannot be used together. --record already serves what is "
            "recorded, and adds the rest."
        )
    if not chosen:
        if flags.get("prune"):
            raise ConfigError("--prune has no effect without --record DIR or --replay DIR.")
        return
    name = chosen[0]
    values.pop("replay" if name == "record" else "record", None)
    is_typed = name in flags or name in _from_environment()
    values[name] = os.path.abspath((Path.cwd() if is_typed else root) / values[name])


def _parsed(written: _Written) -> dict[str, Any]:
    values = {}
    for name, (value, origin) in written.items():
        if name not in _FIELDS:
            raise ConfigError(f"{origin} is not a setting. {suggestion(name, _FIELDS)}")
        if value == "off" and name in ("record", "replay", "max_cost"):
            continue
        try:
            values[name] = _FIELDS[name]["parse"](value)
        except ConfigError as error:
            raise ConfigError(f"{origin}: {error}") from None
        except (KeyError, TypeError, ValueError):
            raise ConfigError(
                f"{origin} must be {_FIELDS[name]['wanted']}; got {value!r}"
            ) from None
    return values


def project_values(project: Path, settings: Settings) -> dict[str, Any]:
    """List what a project would set in this invocation, in a form that compares with another's."""
    # Discovery applies each project's own `exclude`.
    overridden = {"exclude", *settings.flagged, *_from_environment()}
    if overridden & {"record", "replay"}:
        overridden |= {"record", "replay"}
    written = {k: v for k, v in _from_pyproject(project).items() if k not in overridden}
    values = {k: v for k, v in _parsed(written).items() if v != getattr(Settings, k)}
    for name in values.keys() & {"record", "replay"}:
        values[name] = os.path.abspath(project / values[name])
    if "apps" in values:
        values["apps"] = (project, values["apps"])
    if project != settings.root and _from_environment(_peek_dotenv(project)):
        values[".env"] = project
    return values


def _refuse_misspelt_variables() -> None:
    """Refuse near misses of unset variables. Other programs may use the prefix too."""
    known = [*map(str.upper, _FIELDS), "API_KEY"]
    unset = [name for name in known if _PREFIX + name not in os.environ]
    for variable in sorted(v for v in os.environ if v.startswith(_PREFIX) and os.environ[v]):
        name = variable.removeprefix(_PREFIX)
        if name not in known and (near := near_miss(name, unset)):
            raise ConfigError(
                f"{variable} is not a setting. Did you mean {_PREFIX}{near}? If it is another "
                f"program's, set {_PREFIX}{near} too; it may be empty."
            )


def peek_settings(cwd: Path | None, paths: Iterable[Path] = ()) -> dict[str, Any]:
    """Read the values as written, even invalid ones, for the project that holds all `paths`."""
    try:
        root = folders(cwd)[1]
        projects = {project_of(path, root) for path in paths}
        return _peek(projects.pop() if len(projects) == 1 else root)
    except ConfigError:
        return {name: value for name, (value, _) in _from_environment().items()}


def peek_exclusions(root: Path) -> tuple[str, ...]:
    try:
        return _texts(_peek(root).get("exclude", ()))
    except TypeError:  # Loading the settings reports it.
        return ()


def _peek(root: Path) -> dict[str, Any]:
    """Read the values without loading .env: a nested project's may have to come first."""
    written = _from_pyproject(root) | _from_environment({**_peek_dotenv(root), **os.environ})
    return {name: value for name, (value, _) in written.items()}


def folders(cwd: Path | None) -> tuple[Path, Path]:
    """Find the working folder and the project root."""
    folder = Path(cwd or ".").resolve()
    if not folder.is_dir():
        raise ConfigError(f"--cwd {cwd} is not a folder")
    marked = (p for p in (folder, *folder.parents) if (p / "pyproject.toml").is_file())
    return folder, next(marked, folder)


def _from_environment(environment: Mapping[str, str | None] = os.environ) -> _Written:
    variables = {name: _PREFIX + name.upper() for name in _FIELDS}
    return {name: (environment[v], v) for name, v in variables.items() if environment.get(v)}


def _from_pyproject(folder: Path) -> _Written:
    place = f"under [tool.evalgate] in {folder / 'pyproject.toml'}"
    table = settings_table(folder) or {}
    return {key.replace("-", "_"): (value, f"{key!r} {place}") for key, value in table.items()}


def _peek_dotenv(folder: Path) -> Mapping[str, str | None]:
    if not (path := folder / ".env").is_file():
        return {}
    from dotenv import dotenv_values

    try:
        return dotenv_values(path, encoding="utf-8-sig")
    except (OSError, ValueError):  # Loading it reports that.
        return {}


def _load_dotenv(path: Path) -> None:
    if not path.is_file():
        return
    from dotenv import load_dotenv

    try:
        load_dotenv(path, override=False, encoding="utf-8-sig")
    except UnicodeEncodeError:
        raise ConfigError(
            f"{path} holds text that this locale cannot put in the environment. Set PYTHONUTF8=1."
        ) from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path} cannot be read as UTF-8 text: {error}") from None
    learn_secrets()
    learn_secrets(_peek_dotenv(path.parent))  # Its overridden values are secrets too.
