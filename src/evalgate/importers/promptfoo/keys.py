"""Keeps the keys that a configuration holds out of what is written."""

import re
from urllib.parse import urlsplit

from evalgate.definitions.promptfoo.nunjucks import TAG
from evalgate.importers.promptfoo.context import Import
from evalgate.schema.jsonvalue import Json
from evalgate.schema.secret_shapes import is_ordinary, is_secret_name, secret_parts
from evalgate.schema.secrets import add_secrets

_SURELY = r"(API|ACCESS|SECRET|PRIVATE)_?KEY|(TOKEN|SECRET|PASSWORD|AUTHORIZATION|COOKIE)$"
_SHAPE = r"(?i:bearer|basic) \S+|(sk|pk|gsk|xai|hf|ghp|xox.)[-_][\w-]{16,}|AIza[\w-]{30,}"
_SCHEME = r"(?i)(?:bearer|basic|token) "


def variable_name(*words: str) -> str:
    """Make an environment variable's name, as `CHAT_API_KEY` of `chat` and `apiKey`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", "_".join(words))
    name = re.sub(r"[^A-Za-z0-9]+", "_", spaced).strip("_").upper()
    return name if name[:1].isalpha() else f"KEY_{name}"


def is_key(name: str, value: str) -> bool:
    """Whether a value that is written out is a credential, by its name or its shape."""
    if not value.strip() or TAG.search(value):
        return False
    name = variable_name(name)
    if re.search(_SURELY, name) or re.fullmatch(_SHAPE, value) or _password(value):
        return True
    return is_secret_name(name) and not is_ordinary(value) and not value.isdecimal()


def _password(value: str) -> str:
    try:
        return urlsplit(value).password or "" if "://" in value else ""
    except ValueError:
        return ""


def stand_in(secret: str, owner: str, field: str, job: Import) -> str:
    """Name the variable that is to hold a key, and tell the user to set it."""
    if secret not in job.keys:
        name = wanted = variable_name(owner, field)
        while name in job.keys.values():
            name = f"{wanted}_{len(job.keys) + 1}"
        job.keys[secret] = name
        add_secrets({secret: name})
        job.note(f"The key in {field} of {owner!r} was not copied. Set {name} to it.")
    return job.keys[secret]


def without_keys(value: Json, owner: str, job: Import, field: str = "") -> Json:
    """Replace each key in a value with `{{env.NAME}}`."""
    if isinstance(value, dict):
        return {key: without_keys(item, owner, job, key) for key, item in value.items()}
    if isinstance(value, list):
        return [without_keys(item, owner, job, field) for item in value]
    if not isinstance(value, str):
        return value
    if password := _password(value):
        secrets = {password, *secret_parts("", value)}
    elif is_key(field, value):
        scheme = re.match(_SCHEME, value)
        secrets = {value[scheme.end() :] if scheme else value}
    else:
        secrets = set(secret_parts("", value))
    # The longest first: one may be part of another.
    for secret in sorted(secrets, key=lambda each: (-len(each), each)):
        if secret and secret in value and not re.search(r"\{[{%]|[%}]\}|^\{|^env\.", secret):
            tag = "{{env." + stand_in(secret, owner, field, job) + "}}"
            is_password = secret == password
            value = value.replace(*((f":{secret}@", f":{tag}@") if is_password else (secret, tag)))
    return value
