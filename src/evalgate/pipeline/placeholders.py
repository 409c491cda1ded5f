"""Sets stand-ins for the keys that an app needs to make its clients, which a replay never sends."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from evalgate.llm.providers import KINDS, variable
from evalgate.pipeline.settings import Settings
from evalgate.schema.secrets import learn_secrets


class _Vendor(NamedTuple):
    keys: tuple[str, ...]
    # Signs that the app uses it: a pattern in a recorded URL, or one of these variables.
    url: str
    variables: tuple[str, ...] = ()


_ALWAYS = [key for kind in ("openai", "anthropic", "google") for key in KINDS[kind].key_variables]
# An app may choose its vendor by which key is set, so these are set only on a sign of use.
_VENDORS = (
    _Vendor(
        ("AZURE_OPENAI_API_KEY",),
        r"/openai/(deployments/|responses\?api-version)|\.azure\.com/",
        ("AZURE_OPENAI_ENDPOINT",),
    ),
    _Vendor(("OPENROUTER_API_KEY",), r"openrouter\.ai/", ("OPENROUTER_BASE_URL",)),
    _Vendor(("CO_API_KEY", "COHERE_API_KEY"), r"/v[12]/(chat|generate|embed|rerank)(?![\w/])"),
)
_AWS_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_BEDROCK_URL = r"/model/.+/(converse|invoke)"
_RECORDED_URL = rb'"url": *"([^"]*)"'
_searched: dict[str, str] = {}


def supply_placeholder_keys(settings: Settings) -> None:
    """Set the providers' unset keys, which an app may need in order to be imported."""
    tables = (settings.providers or {}).values()
    names = [*_ALWAYS, *(table.api_key_env for table in tables if table.api_key_env)]
    for vendor in _VENDORS:
        if any(map(variable, vendor.variables)) or re.search(vendor.url, _urls(settings.replay)):
            names += vendor.keys
    if _needs_aws_keys(settings):
        names += _AWS_KEYS
    for name in names:
        if not variable(name):
            os.environ[name] = f"{name.lower()}-placeholder-for-replay"
    learn_secrets()
    # LiteLLM would fetch its own tables, which a replay refuses.
    for name in ("OFFLINE_MODE", "LOCAL_MODEL_COST_MAP", "LOCAL_ANTHROPIC_BETA_HEADERS"):
        os.environ.setdefault(f"LITELLM_{name}", "True")


def _needs_aws_keys(settings: Settings) -> bool:
    """Whether a client of Bedrock would look on the network for keys that the app does not need."""
    file = variable("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials"
    return (
        not any(map(variable, _AWS_KEYS))
        and not os.path.isfile(os.path.expanduser(file))
        and not any("amazonaws" in host for host in settings.allow_hosts)
        and bool(re.search(_BEDROCK_URL, _urls(settings.replay)))
    )


def _urls(folder: str | None) -> str:
    """List the URLs in a folder of recordings, one a line. It is read once."""
    if folder and folder not in _searched:
        found: set[bytes] = set()
        for path in Path(folder).glob("*/*.json"):
            with suppress(OSError):  # The case that needs the file reports that.
                found.update(re.findall(_RECORDED_URL, path.read_bytes()))
        _searched[folder] = b"\n".join(found).decode(errors="replace")
    return _searched.get(folder or "", "")
