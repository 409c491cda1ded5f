"""Reads what a provider's error means: wait, change the request, or stop."""

import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Literal, NamedTuple, TypeAlias

from evalgate.llm import aws
from evalgate.schema.errors import EvalgateError, ExitCode
from evalgate.schema.text import shorten

Kind: TypeAlias = Literal[
    "outage", "key", "quota", "model", "address", "too_long", "filtered", "request"
]

# No call waits for a provider that asks for more than this.
LONGEST_RETRY_AFTER = 60.0


class ModelError(EvalgateError):
    """The provider refused this one request.

    `too_long`: it overflows the model's context. `filtered`: a content filter stopped it.
    """

    exit_code = ExitCode.FAILED

    def __init__(self, message: str, *, too_long: bool = False, filtered: bool = False) -> None:
        super().__init__(message)
        self.too_long = too_long
        self.filtered = filtered


class Failure(NamedTuple):
    kind: Kind
    # What the host did, as in "answered 503: overloaded".
    detail: str
    retry_after: float | None = None
    # The part of the request that the model does not take, if the error names one.
    feature: str | None = None
    # A rate limit that will pass, and so holds for other calls too.
    throttled: bool = False


# Patterns are matched in lower case. They stay text so that only a failure compiles them.
_SPENT = (
    r"insufficient.(quota|balance|credits)|billing_(hard_limit|not_active|error)|credit balance"
    r"|api usage limits|spend(ing)?.(cap|limit)|credits are depleted"
    r"|quotaid\W+\w*perday|limit: 0(?![\d.])"
)
_PASSING = r"per.?minute|retrydelay"
_BAD_KEY = r"api_key_invalid|invalid.api.key|api key (not valid|expired)|authentication_error"
_NO_MODEL = (
    r"model_not_found|(unknown|invalid|no such) model|not a valid model|unexpected model name"
    r"|model\W+\S+ (does not exist|not found|was not found)|model (not found|not exist)"
)
_TOO_LONG = (
    r"context.(length|window|size|limit)|(prompt|input) is too long|request.too.large"
    r"|exceeds the maximum number of tokens|maximum prompt length|string_above_max_length"
)
_FILTER_CODE = r"content_?filter|policy_?violation|_policy\b|moderation_blocked|data_?inspection"
_FILTER_MESSAGE = (
    r"content (management|filtering) polic|contentpolicyviolation|\bwas flagged\b"
    r"|result of our safety system|blocked by (a |the |our )?(content|safety) filter"
)
_UNSUPPORTED = (
    r"unsupported|n[o']t support|deprecated|unrecognized|not permitted"
    r"|unknown (name|field|parameter)"
)
_OPTIONAL = r"\b(temperature|top_?p|seed|stop|max_tokens|max_completion_tokens)(_?sequences)?\b"
_ONLY_RESPONSES = (
    r"(use|only supported in) (the )?(\S*v1/responses|responses api)"
    r"|chatcompletion operation does not work|not a chat model"
)
# What else a model may refuse, and how it says so.
_FEATURES = {
    "chat": _ONLY_RESPONSES,
    "signed_thinking": (
        r"invalid\W+signature\W+in\W+thinking|bound to a different conversation"
        r"|(corrupted|invalid) thought.signature|thought.signature is not valid"
        r"|encrypted content .{0,200}could not be (verified|decrypted)"
    ),
    "encrypted_reasoning": r"encrypted.content\W+is not supported",
    "top_p_with_temperature": r"temperature\W+and\W+top_?p\W+cannot both",
    "schema": (
        r"response_format|json_?schema|output_config|output format|response.mime.type|json mode"
        r"|text\.format"
    ),
}
# The codes by which a failed Responses reply, sent with 200, blames the request.
_REFUSED_RESPONSE = r"^invalid_|policy|image|mismatch|context_length"
_FILTER_STATUSES = (400, 403, 422, 451)
# Groq's codes for a reply that the model got wrong, which the message may quote.
_BAD_GENERATION = r"tool_use_failed|json_validate_failed|output_parse_failed"
# What a message quotes of the request or of the model's reply.
_QUOTED = (
    r"(?s)failed_generation.*"
    r"|\b(tool|function|property|properties|field|parameter|argument):? ['\"`][\w.-]+['\"`]"
)
_MESSAGE_KEYS = ("message", "Message", "detail", "msg", "error_description", "title")
# The headers that say how long to wait, and how many of their units make a second.
_WAIT_HEADERS = {
    "retry-after-ms": 1000,
    "x-ms-retry-after-ms": 1000,
    "x-amz-retry-after": 1000,
    "retry-after": 1,
}
_DURATION = r"(\d{1,9}(?:\.\d+)?) ?(ms|millisecond|h|m|s)(?:ours?|inutes?|econds?|s)?(?![a-z])"
_UNIT_SECONDS = {"ms": 0.001, "millisecond": 0.001, "s": 1, "m": 60, "h": 3600}
_READ_LIMIT = 20_000


def classify(status: int, headers: Mapping[str, str], text: str) -> Failure:
    """Classify an HTTP response that is no reply.

    `headers` has lower-case names. A 2xx is here because its body was not a reply.
    """
    message, inner_status, codes = _read_error(text)
    said = shorten(message, 400)
    detail = f"answered {status}" + (" with no usable reply" if status < 300 else "")
    detail += f": {' '.join(said.split())}" if said.strip() else ""
    if status < 300:
        if inner_status is None:
            return Failure("outage", detail)
        status = inner_status
    status = aws.equivalent_status(headers.get(aws.ERROR_TYPE, ""), said) or status
    clues = _own_words(text)
    # The rest of a body may quote the request, so only the error's own words name a filter.
    is_filter = re.search(_FILTER_CODE, codes.lower()) or re.search(_FILTER_MESSAGE, said.lower())
    kind: Kind = "filtered" if is_filter and status in _FILTER_STATUSES else _kind(status, clues)
    feature = _refused_feature(message[:_READ_LIMIT].lower()) if kind == "request" else None
    if kind == "model" and re.search(_ONLY_RESPONSES, said.lower()):
        feature = "chat"
    throttled = status == 429 and kind == "outage"
    wait = _retry_after(headers, text[:_READ_LIMIT].lower())
    if wait is None and throttled:
        wait = _hinted_wait(headers, clues)
    return Failure(kind, detail, wait, feature, throttled)


def no_answer(error: BaseException, *, began: bool) -> Failure:
    cause = shorten(str(error)) or type(error).__name__
    if "CERTIFICATE_VERIFY_FAILED" in cause:
        return Failure("address", f"has a certificate that is not trusted: {cause}")
    return Failure("outage", f"{'broke off its reply' if began else 'gave no answer'}: {cause}")


def _kind(status: int, clues: str) -> Kind:
    if status in (408, 409) or status >= 500:
        return "outage"
    if status < 400 or status in (405, 407):
        return "address"
    if re.search(_BAD_GENERATION, clues):
        return "request"
    over_quota = "exceeded your current quota" in clues and not re.search(_PASSING, clues)
    if status == 402 or over_quota or re.search(_SPENT, clues):
        return "quota"
    if status == 429:
        # One request larger than a whole minute's allowance never gets through.
        return "too_long" if "request too large" in clues else "outage"
    if status == 404 or re.search(_NO_MODEL, clues):
        return "model"
    if status == 401 or (status == 403 and "flagged" not in clues) or re.search(_BAD_KEY, clues):
        return "key"
    return "too_long" if status == 413 or re.search(_TOO_LONG, clues) else "request"


def _read_error(text: str) -> tuple[str, int | None, str]:
    """Read an error's message, the status that some gateways put in the body, and its codes."""
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        return text, None, ""
    body = body[0] if isinstance(body, list) and body else body
    error = body.get("error", body) if isinstance(body, dict) else body
    if not isinstance(error, dict):
        return error if isinstance(error, str) else text, None, ""
    code = error.get("code")
    status = code if isinstance(code, int) and 400 <= code < 600 else None
    if body.get("object") == "response" and re.search(_REFUSED_RESPONSE, str(code)):
        status = 400
    message = str(error.get("message") or error.get("Message") or error.get("detail") or text)
    return message, status, f"{code} {error.get('type')}"


def _own_words(text: str) -> str:
    """Gather an error's codes and messages in lower case, without what it quotes."""
    try:
        words = list(_words_in(json.loads(text)))
    except (ValueError, RecursionError):
        words = [text]
    own = (re.sub(_QUOTED, " ", word[:_READ_LIMIT].lower()) for word in words[:100])
    return "\n".join(own)[:_READ_LIMIT]


def _words_in(error: object) -> Iterator[str]:
    if isinstance(error, str):
        yield error
    elif isinstance(error, list):
        for item in error:
            yield from _words_in(item)
    elif isinstance(error, dict):
        for key in ("code", "type", "__type", "status", "reason", *_MESSAGE_KEYS):
            yield from _words_in(error.get(key))
        yield from (f"{key}: {error[key]}" for key in ("quotaId", "retryDelay") if key in error)
        for key in ("error", "errors", "innererror", "details", "violations", "metadata"):
            yield from _words_in(error.get(key))
        # OpenRouter passes on the error of the provider behind it as text.
        if isinstance(raw := error.get("raw"), str):
            yield _own_words(raw)


def _refused_feature(message: str) -> str | None:
    if feature := aws.refused_feature(message):
        return feature
    for feature, pattern in _FEATURES.items():
        if re.search(pattern, message):
            return feature
    named = re.search(_OPTIONAL, message)
    if named and re.search(_UNSUPPORTED, message):
        return named[1].replace("topp", "top_p")
    return None


def _retry_after(headers: Mapping[str, str], clues: str) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    in_body = re.search(r'"retrydelay":\s*"([\d.]+)s"', clues)
    given = headers.get("retry-after", "")
    spellings = [(headers.get(name), per_second) for name, per_second in _WAIT_HEADERS.items()]
    for amount, per_second in (*spellings, (in_body[1] if in_body else None, 1)):
        with suppress(ValueError):
            if amount and float(amount) >= 0:
                return float(amount) / per_second
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(given):
            return max(0.0, mktime_tz(date) - time.time())
    return None


def _hinted_wait(headers: Mapping[str, str], clues: str) -> float | None:
    """Read a wait from a 429's message, or from when its limit is reset."""
    if said := re.search(rf"(?:try again|retry) (?:in|after) ((?:{_DURATION} ?)+)", clues):
        parts = re.findall(_DURATION, said[1])
        return sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in parts)
    with suppress(ValueError):
        reset = float(headers.get("ratelimit-reset") or headers.get("x-ratelimit-reset") or "")
        # Seconds from now, or a moment in seconds or milliseconds. A far one is another limit's.
        waits = (reset, reset - time.time(), reset / 1000 - time.time())
        return next((wait for wait in waits if 0 < wait <= LONGEST_RETRY_AFTER), None)
    return None
