"""Reads promptfoo's prompt files, fills a prompt, and turns it into a conversation."""

import re
from collections.abc import Mapping
from pathlib import Path

from evalgate.definitions.casefiles.faults import Fault
from evalgate.definitions.promptfoo import files
from evalgate.definitions.promptfoo import javascript as js
from evalgate.definitions.promptfoo.javascript import NotCarried
from evalgate.definitions.promptfoo.nunjucks import render, render_all
from evalgate.definitions.promptfoo.yamlvalue import yaml_value
from evalgate.llm.exchange import Message
from evalgate.llm.seeding import messages_from_wire
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.text import quote

# A case's variables of these names stand for a test's settings, as CSV columns do in promptfoo.
PREFIX, SUFFIX, OUTPUT = "__prefix", "__suffix", "__providerOutput"
SUFFIXES = (".txt", ".md", ".j2", ".jsonl", ".csv", *files.DATA)
# A tag that is still open at the end of its line makes promptfoo take the whole text as it is.
_OPEN_TAG = re.compile(r"(\{%[^%\n]*+|\{\{[^}\n]*+|\{#[^#\n]*+)(\n|\Z)")
_RAW = re.compile(r"\{%\s*raw\s*%\}.*\{%\s*endraw\s*%\}", re.S)


def prompts_in(path: Path, folder: Path) -> list[tuple[str | None, str]]:
    """List a file's prompts, each with any label. `folder` is where `file://` paths start."""
    text = files.read_text(path)
    if path.suffix == ".txt":
        parts = (part.strip(js.SPACE) for part in re.split(r"(?m)^[^\S\n]*---[^\S\n]*$", text))
        return [(None, part) for part in parts if part]
    if path.suffix == ".jsonl":
        return [(None, line) for line in text.split("\n") if line]
    if path.suffix == ".csv":
        return _table_prompts(path, text)
    if path.suffix in files.DATA:
        try:
            value = js.parsed(text) if path.suffix == ".json" else yaml_value(text)
        except Fault:
            value = js.NOT_JSON
        # What does not parse may do so once it is filled.
        if value is not js.NOT_JSON:
            return [(None, js.stringify(files.with_files(value, folder)))]
    return [(None, text)]


def _table_prompts(path: Path, text: str) -> list[tuple[str | None, str]]:
    if "," in text:
        rows = [{key: cell.strip() for key, cell in row.items()} for row in files.read_table(path)]
        return [(row.get("label") or None, row["prompt"]) for row in rows if row.get("prompt")]
    lines = [line for line in text.split("\n") if line.strip()]
    has_header = bool(lines) and lines[0].strip().lower() == "prompt"
    return [(None, line) for line in lines[has_header:]]


def is_json(template: str) -> bool:
    return js.parsed(template) is not js.NOT_JSON


def is_literal(template: str) -> bool:
    return bool(_OPEN_TAG.search(template)) and not _RAW.search(template)


def fill(template: str, variables: JsonObject, env: Mapping[str, str]) -> str:
    """Fill a prompt. In one that is JSON each text is filled, so that values need no escaping."""
    prefix, suffix = (js.join([variables.get(name)], "") for name in (PREFIX, SUFFIX))
    if (value := js.parsed(prefix + template + suffix)) is not js.NOT_JSON:
        return js.stringify(render_all(value, variables, env), "  ")
    return (
        prefix + (template if is_literal(template) else render(template, variables, env)) + suffix
    )


def conversation(prompt: str) -> list[Message]:
    """Read a filled prompt as chat messages in JSON or YAML, or else as what the user says."""
    text = prompt.strip(js.SPACE)
    try:
        value = yaml_value(prompt) if text.startswith("- role:") else js.parsed(prompt)
    except Fault as fault:
        raise NotCarried(f"the chat prompt {quote(prompt, 60)}: {fault}") from None
    if (
        isinstance(value, list)
        and value
        and all(isinstance(m, dict) and "role" in m for m in value)
    ):
        try:
            return messages_from_wire([*map(_message, value)])
        except DefinitionError as error:
            raise NotCarried(f"the chat prompt's {error}") from None
    if re.fullmatch(r'(?s)\{.*\}|\[\s*[{"\[].*\]', text):
        raise NotCarried(f"the prompt {quote(prompt, 60)}, which is no valid list of messages")
    return [Message("user", prompt)]


def _message(given: JsonObject) -> JsonObject:
    """Take a message in Gemini's style too, and refuse a key that would not be sent."""
    parts = given.get("parts")
    if isinstance(parts, list) and all(isinstance(p, dict) and p.keys() == {"text"} for p in parts):
        given = {key: value for key, value in given.items() if key != "parts"}
        given["content"] = "".join(js.to_text(part["text"]) for part in parts)
    for key in given.keys() - {"role", "content", "tool_calls", "tool_call_id"}:
        if given["role"] not in ("tool", "function"):
            raise DefinitionError(f"key {quote(key, 60)}")
    return given | {"role": "assistant"} if given["role"] == "model" else given
