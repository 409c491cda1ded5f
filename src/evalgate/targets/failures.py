"""Keeps a step's exception as JSON, so that a replay takes the same `except` branch."""

from contextlib import suppress

from evalgate.schema.errors import DefinitionError, EvalgateError
from evalgate.schema.jsonvalue import Json, JsonObject, strict_json
from evalgate.schema.trace import snapshot


def failure_record(error: Exception) -> JsonObject:
    attributes = {}
    for name, value in vars(error).items():
        with suppress(DefinitionError):
            attributes[name] = strict_json(value, name)
    record: JsonObject = {
        "classes": [_path(kind) for kind in type(error).__mro__],
        "args": [snapshot(arg) for arg in error.args],
        "attributes": attributes,
        "message": _message(error) or "",
    }
    if isinstance(error, ExceptionGroup):
        record["args"] = [error.message]
        record["group"] = [failure_record(inner) for inner in error.exceptions]
    return record


def rebuild_failure(record: Json, described: str) -> Exception:
    """The nearest class that is loaded and can be made. Nothing is imported on a record's word."""
    loaded = _exception_classes()
    for path in record["classes"] if record else ():
        with suppress(Exception):
            kind = loaded[path]
            error = _instance(kind, record)
            return error if _message(error) == record["message"] else _saying(kind, record)
    return EvalgateError(described)


def _instance(kind: type[Exception], record: JsonObject) -> Exception:
    args = list(record["args"])
    if "group" in record:
        args.append([rebuild_failure(inner, inner["message"]) for inner in record["group"]])
    # A class's own __init__ often takes something other than its `args`; a built-in's never does.
    error = kind.__new__(kind, *args)
    next(base for base in kind.__mro__ if base.__module__ == "builtins").__init__(error, *args)  # type: ignore[misc]
    vars(error).update(record["attributes"])
    return error


def _saying(kind: type[Exception], record: JsonObject) -> Exception:
    """For a class whose message is made from something that JSON could not keep."""
    members = {"__str__": lambda _: record["message"], "__module__": __name__}
    return _instance(type(kind.__name__, (kind,), members), record)


def _message(error: Exception) -> str | None:
    try:
        return str(error)
    except Exception:
        return None


def _path(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _exception_classes() -> dict[str, type[Exception]]:
    found: dict[str, type[Exception]] = {}
    waiting = [Exception]
    while waiting:
        kind = waiting.pop(0)
        found[_path(kind)] = kind
        waiting += type.__subclasses__(kind)
    return found
