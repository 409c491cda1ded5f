"""Flags, then EVALGATE_* variables, then [tool.evalgate] in the nearest pyproject.toml."""

import json
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from evalgate.llm.names import parse_model
from evalgate.schema.errors import ConfigError, suggestion
from evalgate.schema.limits import MAX_REPEATS
from evalgate.schema.secrets import learn_secrets

_PREFIX = "EVALGATE_"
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


def _texts(value: Any) -> tuple[str, ...]:
    items = value.split(",") if isinstance(value, str) else value
    return tuple(text for item in items if (text := _text(item).strip()))


def _count(value: Any) -> int:
    if (count := int(str(value))) < 1:
        raise ValueError
    return count


def _positive(value: Any) -> float:
    if not 0 < (number := float(str(value))) < math.inf:
        raise ValueError
    return number


def _repeats(value: Any) -> int:
    if (count := _count(value)) > MAX_REPEATS:
        raise ValueError
    return count


def _probability(value: Any) -> float:
    if (number := _positive(value)) >= 1:
        raise ValueError
    return number


def _rule(value: Any) -> str:
    if value not in ("any", "significant"):
        raise ValueError
    return str(value)


def _retries(value: Any) -> int:
    if not 0 <= (count := int(str(value))) <= 20:
        raise ValueError
    return count


def _model(value: Any) -> str:
    """Kept as typed, since `current_model()` hands it to the app's own client."""
    parse_model(model := _text(value).strip())
    return model


def _models(value: Any) -> tuple[str, ...]:
    return tuple(map(_model, _texts(value)))


def _prices(value: Any) -> dict[str, dict[str, float]]:
    table = dict(json.loads(value) if isinstance(value, str) else value)
    for rates in table.values():
        if set(rates) != {"input", "output"} or not all(
            type(rates[side]) in (int, float) and 0 <= rates[side] < math.inf for side in rates
        ):
            raise ValueError
    return table


def _setting(default: Any, parse: Callable[[Any], Any], wanted: str) -> Any:
    return field(default=default, metadata={"parse": parse, "wanted": wanted})


@dataclass(frozen=True)
class Settings:
    # The working folder, and the folder of the nearest pyproject.toml at or above it.
    folder: Path
    root: Path
    # The settings that were given as flags.
    flagged: frozenset[str] = frozenset()

    apps: tuple[str, ...] = _setting((), _texts, "a list of modules")
    exclude: tuple[str, ...] = _setting((), _texts, "a list of paths or patterns")
    strict: bool = _setting(False, _switch, "true or false")
    virtual: bool = _setting(False, _switch, "true or false")
    concurrency: int = _setting(8, _count, "a whole number, 1 or more")
    timeout: float | None = _setting(None, _positive, "seconds above 0")
    junit: str | None = _setting(None, _text, "a path")
    json: str | None = _setting(None, _text, "a path")
    markdown: str | None = _setting(None, _text, "a path")
    html: str | None = _setting(None, _text, "a path")
    repeats: int | None = _setting(
        None, _repeats, f"at least 1, or nothing would be checked, and at most {MAX_REPEATS:,}"
    )
    baseline: str | None = _setting(None, _text, "a JSON report or a run id")
    regression: Literal["any", "significant"] = _setting("any", _rule, "any or significant")
    alpha: float = _setting(0.05, _probability, "above 0 and below 1")
    allow_removed: bool = _setting(False, _switch, "true or false")
    db: str | None = _setting(None, _text, "a SQLAlchemy URL")
    url: str | None = _setting(None, _text, "the address of an evalgate server")
    deployed: bool = _setting(False, _switch, "true or false")
    model: str | None = _setting(None, _model, "a model")
    judge_model: str | None = _setting(None, _model, "a model")
    judge_models: tuple[str, ...] = _setting((), _models, "a list of models")
    require_verdicts: bool = _setting(False, _switch, "true or false")
    store_prompts: bool = _setting(False, _switch, "true or false")
    max_retries: int = _setting(4, _retries, "a whole number from 0 to 20")
    prices: Mapping[str, Mapping[str, float]] | None = _setting(
        None, _prices, 'USD per million tokens, as in "model" = {input = 1.0, output = 2.0}'
    )
    # Absolute once loaded, and at most one of the two.
    record: str | None = _setting(None, _folder, "a folder")
    replay: str | None = _setting(None, _folder, "a folder")
    prune: bool = _setting(False, _switch, "true or false")
    max_cost: float | None = _setting(None, _positive, "US dollars above 0")

    @property
    def metering_flags(self) -> str:
        """Those of --record, --replay and --max-cost that are in force, for a message."""
        flags = {"--record": self.record, "--replay": self.replay, "--max-cost": self.max_cost}
        return " and ".join(flag for flag, value in flags.items() if value)


_FIELDS = {f.name: f.metadata for f in fields(Settings) if f.metadata}


def load_settings(cwd: Path | None, **flags: Any) -> Settings:
    """A flag that is None or an empty list was not given."""
    folder, root = _folders(cwd)
    given = {name: value for name, value in flags.items() if value not in (None, [], ())}
    values = {}
    for name, (value, origin) in _layered(root, given).items():
        if name not in _FIELDS:
            raise ConfigError(f"{origin} is not a setting. {suggestion(name, _FIELDS)}")
        try:
            values[name] = _FIELDS[name]["parse"](value)
        except ConfigError as error:
            raise ConfigError(f"{origin}: {error}") from None
        except (KeyError, TypeError, ValueError):
            raise ConfigError(
                f"{origin} must be {_FIELDS[name]['wanted']}; got {value!r}"
            ) from None
    _settle_recordings(values, root, given)
    if "db" in given:
        if "url" in given:
            raise ConfigError("--db has no effect with --url: the server has its own store.")
        values.pop("url", None)
    if given.get("deployed") and not values.get("url"):
        raise ConfigError(
            "--deployed grades a server's copy of a target, and no server is given. Add --url URL."
        )
    return Settings(folder, root, frozenset(given), **values)


def _settle_recordings(values: dict[str, Any], root: Path, flags: Mapping[str, Any]) -> None:
    """--record overrides a project's `replay`, and the other way round."""
    layers = (flags, _from_environment(), values)
    named = ([name for name in ("record", "replay") if name in layer] for layer in layers)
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


def misspelt_variables() -> list[str]:
    """Only warnings, and only of near misses: other programs may use the prefix too."""
    known = [*map(str.upper, _FIELDS), "API_KEY"]
    given = [name[len(_PREFIX) :] for name in os.environ if name.startswith(_PREFIX)]
    if not (unknown := sorted(set(given).difference(known))):
        return []
    from difflib import get_close_matches

    return [
        f"{_PREFIX}{name} is not a setting, and is ignored. Did you mean {_PREFIX}{near}?"
        for name in unknown
        for near in get_close_matches(name, known, 1, 0.8)
    ]


def peek_settings(cwd: Path | None) -> dict[str, Any]:
    """The values as written, even when some are not valid."""
    try:
        return {name: value for name, (value, _) in _layered(_folders(cwd)[1], {}).items()}
    except ConfigError:
        return {name: value for name, (value, _) in _from_environment().items()}


def _folders(cwd: Path | None) -> tuple[Path, Path]:
    folder = Path(cwd or ".").resolve()
    if not folder.is_dir():
        raise ConfigError(f"--cwd {cwd} is not a folder")
    marked = (p for p in (folder, *folder.parents) if (p / "pyproject.toml").is_file())
    return folder, next(marked, folder)


def _layered(root: Path, flags: dict[str, Any]) -> dict[str, tuple[Any, str]]:
    _load_dotenv(root / ".env")
    from_flags = {name: (value, "--" + name.replace("_", "-")) for name, value in flags.items()}
    return _from_pyproject(root / "pyproject.toml") | _from_environment() | from_flags


def _from_environment() -> dict[str, tuple[Any, str]]:
    variables = {name: _PREFIX + name.upper() for name in _FIELDS}
    return {name: (os.environ[v], v) for name, v in variables.items() if os.environ.get(v)}


def _from_pyproject(path: Path) -> dict[str, tuple[Any, str]]:
    if not path.is_file():
        return {}
    import tomllib

    try:
        table = tomllib.loads(path.read_text("utf-8-sig")).get("tool", {}).get("evalgate", {})
        items = table.items()
    except (OSError, ValueError, AttributeError) as error:
        raise ConfigError(f"{path} cannot be read as UTF-8 TOML: {error}") from None
    return {k.replace("-", "_"): (v, f"{k!r} under [tool.evalgate] in {path}") for k, v in items}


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
