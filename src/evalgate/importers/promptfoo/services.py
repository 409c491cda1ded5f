"""Converts the settings of promptfoo's HTTP provider."""

import re

from evalgate.definitions.promptfoo import files
from evalgate.importers.promptfoo.context import Import, NotCarried
from evalgate.importers.promptfoo.keys import without_keys
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Json, JsonObject

_STEP = r"""(?:\??\.(?!length\b)[A-Za-z_$][\w$]*|(?:\?\.)?\[(?:\d+|'[^'\\]*'|"[^"\\]*")\])"""
_ARROW = re.compile(r"\(\s*(\w+)\s*(?:,[\w\s,]*)?\)\s*=>\s*(.*)", re.S)
# With one of these left out, another request would be sent than promptfoo sends.
_SHAPING = ("request", "multipart", "transformRequest", "signatureAuth", "session", "tls", "tools")


def service_spec(url: Json, config: JsonObject, label: str, job: Import) -> JsonObject:
    """Build the provider's `http` map, and remove what it carries over from `config`."""
    for key in _SHAPING:
        if key in config:
            raise NotCarried(f"its setting {key!r} has no equivalent")
    if not isinstance(url, str):
        raise DefinitionError(f"the provider {label!r} needs a 'url' in its 'config'")
    spec: JsonObject = {"url": url, "method": str(config.pop("method", "GET")).upper()}
    maps = {
        name: dict(files.require(config.pop(key, None), dict, f"{key!r} of {label!r}", "a map"))
        for name, key in (("headers", "headers"), ("query", "queryParams"))
    }
    auth = files.require(config.pop("auth", None), dict, f"'auth' of {label!r}", "a map")
    if auth.get("type") == "bearer":
        maps["headers"]["Authorization"] = f"Bearer {auth.get('token')}"
    elif auth.get("type") == "api_key":
        value = without_keys(auth.get("value"), label, job, "apiKey")
        maps["query" if auth.get("placement") == "query" else "headers"][auth.get("keyName")] = (
            value
        )
    elif auth:
        raise NotCarried(f"its sign-in of the type {auth.get('type')!r} has no equivalent")
    spec |= {name: found for name, found in maps.items() if found}
    if "body" in config:
        spec["body"] = config.pop("body")
    kept: JsonObject = without_keys(spec, label, job)
    for key in ("responseParser", "transformResponse"):
        if path := _reply_path(config.get(key)):
            kept["output"] = path
            del config[key]
    for key in ("maxRetries", "tokenEstimation", "stateful"):
        config.pop(key, None)
    return kept


def _reply_path(transform: Json) -> str | None:
    """Read JavaScript that only picks a part of the reply, such as `json.choices[0].text`."""
    if not isinstance(transform, str):
        return None
    code, root = transform.strip().removesuffix(";"), "json"
    if arrow := _ARROW.fullmatch(code):
        root, code = arrow.groups()
    elif code == "text":
        return code
    found = re.fullmatch(rf"{root}({_STEP}*)", code)
    return found and "json" + found[1].replace("?.[", "[").replace("?.", ".")
