"""Reads what a provider's error means: wait, change the request, or stop."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal, NamedTuple, TypeAlias

from evalgate.llm import aws
from evalgate.schema.errors import EvalgateError, ExitCode
from evalgate.schema.text import shorten

Kind: TypeAlias = Literal[
    "outage", "key", "quota", "model", "address", "too_long", "filtered", "request"
]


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


# Patterns are matched in lower case. They stay text so that only a failure compiles them.
_SPENT = (
    r"insufficient.(quota|balance|credits)|billing_(hard_limit|not_active|error)|credit.balance"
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
_UNSUPPORTED = r"unsupported|not support|deprecated|unrecognized|not permitted|unknown (name|field)"
_SCHEMA = r"response_format|json_?schema|output_config|output format|response.mime.type|json mode"
_OPTIONAL = r"\b(temperature|top_p|seed|max_tokens|max_completion_tokens)\b"
_FILTER_STATUSES = (400, 403, 422, 451)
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
    clues = text[:_READ_LIMIT].lower()
    # The rest of a body may quote the request, so only the error's own words name a filter.
    is_filter = re.search(_FILTER_CODE, codes.lower()) or re.search(_FILTER_MESSAGE, said.lower())
    kind: Kind = "filtered" if is_filter and status in _FILTER_STATUSES else _kind(status, clues)
    feature = _refused_feature(message[:_READ_LIMIT].lower()) if kind == "request" else None
    return Failure(kind, detail, _retry_after(headers, clues), feature)


def no_answer(error: BaseException, *, began: bool) -> Failure:
    cause = shorten(str(error)) or type(error).__name__
    if "CERTIFICATE_VERIFY_FAILED" in cause:
        return Failure("address", f"has a certificate that is not trusted: {cause}")
    return Failure("outage", f"{'broke off its reply' if began else 'gave no answer'}: {cause}")


def _kind(status: int, clues: str) -> Kind:
    if status == 408 or status >= 500:
        return "outage"
    if status < 400 or status in (405, 407):
        return "address"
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
    message = str(error.get("message") or error.get("Message") or error.get("detail") or text)
    return message, status, f"{code} {error.get('type')}"


def _refused_feature(message: str) -> str | None:
    if feature := aws.refused_feature(message):
        return feature
    if re.search(_SCHEMA, message):
        return "schema"
    named = re.search(_OPTIONAL, message)
    return named[1] if named and re.search(_UNSUPPORTED, message) else None


def _retry_after(headers: Mapping[str, str], clues: str) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    in_body = re.search(r'"retrydelay":\s*"([\d.]+)s"', clues)
    given = headers.get("retry-after", "")
    spellings = ((headers.get("retry-after-ms"), 1000), (given, 1), (in_body and in_body[1], 1))
    for amount, per_second in spellings:
        with suppress(ValueError):
            if amount and float(amount) >= 0:
                return float(amount) / per_second
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(given):
            return max(0.0, mktime_tz(date) - time.time())
    return None
