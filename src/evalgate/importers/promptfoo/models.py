"""Converts a vendor's provider into a model's name, its parameters and where it is served."""

import os
import re
from collections import ChainMap
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from evalgate.definitions.promptfoo import javascript as js
from evalgate.definitions.promptfoo.nunjucks import TAG
from evalgate.definitions.promptfoo.providers import ENV_TAG, with_env
from evalgate.importers.promptfoo.context import Import, NotCarried
from evalgate.importers.promptfoo.keys import is_key, stand_in, without_keys
from evalgate.llm.providers import KINDS
from evalgate.pipeline.provider_tables import read_providers
from evalgate.schema.errors import ConfigError
from evalgate.schema.jsonvalue import Json, JsonObject, strings_in
from evalgate.schema.secrets import add_secrets


class Vendor(NamedTuple):
    kind: str
    # The words that may come between the vendor and the model, and those with no equivalent.
    modes: str
    refused: str
    # Each of promptfoo's settings that is a parameter, with its name here.
    params: dict[str, str]
    # What promptfoo sends when the configuration does not say.
    defaults: JsonObject
    # promptfoo's variables for the address, which the gate does not read.
    addresses: tuple[str, ...] = ()


def _same(names: str) -> dict[str, str]:
    return {name: name for name in names.split()}


_COMMON = _same("temperature max_tokens top_p stop seed")
_OPENAI = _COMMON | _same("frequency_penalty presence_penalty reasoning_effort response_format")
_OPENAI |= _same("logit_bias user metadata service_tier verbosity store")
_OPENAI |= {"max_completion_tokens": "max_tokens", "max_output_tokens": "max_tokens"}
_GOOGLE = _COMMON | _same("topK responseMimeType responseSchema thinkingConfig")
_GOOGLE |= {"maxOutputTokens": "max_tokens", "topP": "top_p", "stopSequences": "stop"}
_CLAUDE = _COMMON | _same("top_k thinking") | {"stop_sequences": "stop"}
_BEDROCK = _COMMON | {"topP": "top_p", "stopSequences": "stop", "stop_sequences": "stop"}
_BEDROCK |= dict.fromkeys(("maxTokens", "max_gen_len", "max_new_tokens"), "max_tokens")
_OLLAMA = _COMMON | _same("frequency_penalty presence_penalty") | {"num_predict": "max_tokens"}
_PLAIN = {"temperature": 0, "max_tokens": 1024}
_NOT_CHAT = "completion|assistant|agents|image|video|realtime|moderation|transcription|tts|speech"
_NOT_CHAT += "|chatkit|codex|codex-[a-z-]+|foundry-agent|live|kb|knowledge-base|claude-[a-z]+-sdk"
_AZURE = Vendor(
    "azure",
    "chat|responses",
    _NOT_CHAT,
    _OPENAI,
    _PLAIN,
    ("AZURE_API_BASE_URL", "AZURE_OPENAI_API_BASE_URL", "AZURE_API_HOST", "AZURE_OPENAI_API_HOST"),
)
_GEMINI = Vendor(
    "google", "chat", _NOT_CHAT, _GOOGLE, {}, ("GOOGLE_API_HOST", "GOOGLE_API_BASE_URL")
)
VENDORS = {
    "openai": Vendor(
        "openai",
        "chat|responses",
        _NOT_CHAT,
        _OPENAI,
        _PLAIN,
        ("OPENAI_API_HOST", "OPENAI_API_BASE_URL"),
    ),
    "openrouter": Vendor("openrouter", "chat", _NOT_CHAT, _OPENAI, _PLAIN),
    "azure": _AZURE,
    "azureopenai": _AZURE,
    "anthropic": Vendor("anthropic", "messages", _NOT_CHAT, _CLAUDE, _PLAIN),
    "google": _GEMINI,
    "palm": _GEMINI,
    "vertex": Vendor("vertex", "chat", _NOT_CHAT, _GOOGLE, {}),
    "bedrock": Vendor("bedrock", "converse|completion", _NOT_CHAT, _BEDROCK, {}),
    "ollama": Vendor("ollama", "chat|completion", _NOT_CHAT, _OLLAMA, {}, ("OLLAMA_BASE_URL",)),
}
# promptfoo's name of each key of a provider's table.
_OPTIONS = {
    "azure": {"apiVersion": "api_version"},
    "vertex": {"projectId": "project", "region": "location"},
    "bedrock": {"region": "region", "profile": "profile"},
}
# The variables that give a setting which the provider leaves out, by the kind of provider.
_FROM_ENV = {
    "openai": {"temperature": "OPENAI_TEMPERATURE", "max_tokens": "OPENAI_MAX_TOKENS"},
    "azure": {"temperature": "OPENAI_TEMPERATURE", "max_tokens": "OPENAI_MAX_TOKENS"},
    "anthropic": {"temperature": "ANTHROPIC_TEMPERATURE", "max_tokens": "ANTHROPIC_MAX_TOKENS"},
    "bedrock": {"region": "AWS_BEDROCK_REGION"},
    "vertex": {"projectId": "VERTEX_PROJECT_ID", "region": "VERTEX_REGION"},
}
_KEYLESS = ("bedrock", "vertex", "ollama")
_NESTED = ("generationConfig", "inferenceConfig", "interfaceConfig")
_HARMLESS = ("maxRetries", "apiKeyRequired", "showThinking", "anthropic_version", "stream")
_CREDENTIALS = {
    "accessKeyId": "AWS_ACCESS_KEY_ID",
    "secretAccessKey": "AWS_SECRET_ACCESS_KEY",
    "sessionToken": "AWS_SESSION_TOKEN",
    "azureClientId": "AZURE_CLIENT_ID",
    "azureClientSecret": "AZURE_CLIENT_SECRET",
    "azureTenantId": "AZURE_TENANT_ID",
}
_REASONS = re.compile(r"(^|/)(ft:)?(o\d|gpt-([5-9]|\d\d\b(?<!35)))")


def model_spec(
    name: str,
    config: JsonObject,
    env: Mapping[str, str],
    label: str,
    job: Import,
    *,
    grades: bool = False,
) -> JsonObject:
    """Build `{model, params}`. Each setting that is carried over is removed from `config`."""
    known = ChainMap(dict(env), os.environ)
    prefix, _, rest = _filled(name, known, "its name", job).partition(":")
    vendor = VENDORS[prefix]
    mode, _, after = rest.partition(":")
    if re.fullmatch(vendor.modes + ("|embeddings?" if grades else ""), mode):
        rest = after
    elif re.fullmatch(f"{vendor.refused}|embeddings?", mode):
        raise NotCarried(f"{prefix}:{mode} has no equivalent")
    configured = config.pop("model", None)
    if not (model := rest or configured):
        raise NotCarried("it names no model")
    kind = "openai-responses" if (vendor.kind, mode) == ("openai", "responses") else vendor.kind
    for key, variable in _FROM_ENV.get(vendor.kind, {}).items():
        if known.get(variable) and key not in config:
            text = _filled(f"{{{{env.{variable}}}}}", known, key, job)
            config[key] = text if (value := js.parsed(text)) is js.NOT_JSON else value
    if kind == "bedrock" and not os.environ.keys() & {"AWS_REGION", "AWS_DEFAULT_REGION"}:
        config.setdefault("region", env.get("AWS_REGION", "us-east-1"))
    table = _table(vendor, config, env, label, job)
    spec: JsonObject = {"model": f"{_named(kind, table, vendor, job)}:{model}"}
    params = _params(vendor, str(model), config, job)
    if kind == "openai-responses" and params.pop("response_format", None):
        config["response_format"] = True
    return spec | ({"params": without_keys(params, label, job)} if params else {})


def adopt_addresses(job: Import) -> None:
    """Send the default judges to the addresses that promptfoo's own would use."""
    for name in ("openai", "anthropic", "google"):
        if address := _address(VENDORS[name], {}, job.env, job):
            job.tables[name] = _checked({"kind": name, "base_url": address})


def _params(vendor: Vendor, model: str, config: JsonObject, job: Import) -> JsonObject:
    for key in _NESTED:
        if isinstance(config.get(key), dict):
            config.update(config.pop(key))
    for key in _HARMLESS:
        config.pop(key, None)
    reasons = (
        config.pop("isReasoningModel", None) or config.pop("o1", None) or _REASONS.search(model)
    )
    defaults = _PLAIN if vendor.kind == "bedrock" and "anthropic." in model else vendor.defaults
    is_bare = config.pop("omitDefaults", None) or reasons or "thinking" in config
    params = {} if is_bare else dict(defaults)
    if reasons and vendor.kind in ("openai", "azure"):
        # promptfoo sends neither to a model that reasons.
        config.pop("max_tokens", None)
        config.pop("temperature", None)
    if isinstance(effort := config.get("reasoning"), dict) and effort.keys() == {"effort"}:
        config["reasoning_effort"] = config.pop("reasoning")["effort"]
    for key in [key for key in config if key in vendor.params]:
        value = with_env(config[key], job.env)
        if not any(TAG.search(text) for text in strings_in(value)):
            params[vendor.params[key]] = value
            del config[key]
    extra = config.get("passthrough")
    is_plain = isinstance(extra, dict) and not extra.keys() & {
        "model",
        "messages",
        "tools",
        "stream",
    }
    if is_plain and vendor.params is _OPENAI:
        params |= config.pop("passthrough")
    if params.get("max_tokens") == -1:
        del params["max_tokens"]
    return params


def _table(
    vendor: Vendor, config: JsonObject, env: Mapping[str, str], label: str, job: Import
) -> JsonObject:
    """Take the settings that say where the model is served, and how to sign in."""
    table: JsonObject = {}
    known = ChainMap(dict(env), os.environ)
    if address := _address(vendor, config, env, job):
        table["base_url"] = address
    for key, option in _OPTIONS.get(vendor.kind, {}).items():
        if value := config.pop(key, None):
            table[option] = _filled(str(value), known, key, job)
    for key in config.keys() & _CREDENTIALS.keys():
        add_secrets({str(config.pop(key)): key})
        job.note(f"{key} of {label!r} was not copied. Set {_CREDENTIALS[key]} where the gate runs.")
    headers = config.pop("headers") if isinstance(config.get("headers"), dict) else {}
    if organization := config.pop("organization", None):
        headers["OpenAI-Organization"] = organization
    if headers:
        kept = with_env(without_keys(headers, label, job), env)
        table["headers"] = {k: ENV_TAG.sub(r"${\1}", str(value)) for k, value in kept.items()}
    if variable := _key_variable(vendor, config, table, label, job):
        table["api_key_env"] = variable
    return table


def _address(vendor: Vendor, config: JsonObject, env: Mapping[str, str], job: Import) -> str | None:
    own = KINDS[vendor.kind].url_variables
    known = ChainMap(dict(env), os.environ)
    given = [(key, config.pop(key, None)) for key in ("apiHost", "apiBaseUrl", "endpoint")]
    given += [(name, f"{{{{env.{name}}}}}") for name in vendor.addresses if known.get(name)]
    given += [(name, env.get(name)) for name in own]
    key, value = next(((key, str(value)) for key, value in given if value), ("", ""))
    tag = ENV_TAG.fullmatch(value)
    if not value or (tag and tag[1] in own and tag[1] not in env and not tag[2]):
        return None
    address = _filled(value, known, key, job)
    if "://" not in address:
        address = f"https://{address}" + ("/v1" if vendor.kind == "openai" else "")
    return address


def _key_variable(
    vendor: Vendor, config: JsonObject, table: JsonObject, label: str, job: Import
) -> str | None:
    """Name the variable with the key. With no address either, None means the usual one."""
    usual = next((name for name in KINDS[vendor.kind].key_variables if name in os.environ), None)
    usual = usual or KINDS[vendor.kind].key_variables[0]
    key, named = str(config.pop("apiKey", "")), config.pop("apiKeyEnvar", None)
    if tag := ENV_TAG.fullmatch(key):
        named = tag[1]
    elif key:
        add_secrets({key: "apiKey"})
        if _is_local(table.get("base_url", "")):
            job.note(
                f"The apiKey of {label!r} was not copied, and none is sent. If its server needs "
                "one, add api_key_env to its table in pyproject.toml."
            )
            return None
        # The usual variable's key must not go to a host that did not get it before.
        if "base_url" in table:
            return stand_in(key, label, "apiKey", job)
        job.note(f"The apiKey of {label!r} was not copied. Set {usual} where the gate runs.")
        named = usual
    if named:
        return str(named) if "base_url" in table or named != usual else None
    if vendor.kind == "azure" and "AZURE_OPENAI_API_KEY" not in os.environ:
        job.note(
            "Azure's key is read from AZURE_API_KEY, as in promptfoo. For Entra ID or "
            "AZURE_OPENAI_API_KEY, remove that api_key_env from pyproject.toml."
        )
        return "AZURE_API_KEY"
    is_optional = vendor.kind in _KEYLESS and usual not in os.environ
    return (
        None
        if "base_url" not in table or is_optional or config.get("apiKeyRequired") is False
        else usual
    )


def _is_local(address: str) -> bool:
    try:
        return urlsplit(address).hostname in ("localhost", "127.0.0.1", "::1")
    except ValueError:
        return False


def _named(kind: str, table: JsonObject, vendor: Vendor, job: Import) -> str:
    """Add a provider's table, unless an equal one is there, and return its name."""
    table = _checked({"kind": kind, **table})
    if "base_url" not in table:
        # Under its usual name, it reads the vendor's variables for what the table leaves out.
        if job.tables.setdefault(kind, table) == table:
            return kind
        own = KINDS[vendor.kind]
        if variable := next(filter(os.environ.get, own.url_variables), None):
            table["base_url"] = _filled(f"{{{{env.{variable}}}}}", os.environ, variable, job)
        if vendor.kind not in _KEYLESS:
            table.setdefault("api_key_env", own.key_variables[0])
    for name, other in job.tables.items():
        if other == table and name not in KINDS:
            return name
    name = f"{kind}-{sum(each not in KINDS for each in job.tables) + 1}"
    job.tables[name] = _checked(table)
    return name


def _checked(table: JsonObject) -> JsonObject:
    try:
        read_providers({"imported": table})
    except ConfigError as error:
        raise NotCarried(str(error).partition(": ")[2]) from None
    return table


def _filled(text: str, env: Mapping[str, str], what: str, job: Import) -> str:
    """Fill the `{{env.NAME}}` of a setting that has to be known now."""
    for name, _ in ENV_TAG.findall(text):
        if is_key(name, env.get(name, "")):
            raise NotCarried(f"{what} holds the key in {name}")
        if name in os.environ and name not in job.env:
            job.note(f"The value that {name} has now was written in place of the variable.")
    filled: Json = with_env(text, env)
    if tag := ENV_TAG.search(filled):
        raise NotCarried(f"{what} needs {tag[1]}, which was not set for the import")
    if TAG.search(filled):
        raise NotCarried(f"{what} is a template")
    return str(filled)
