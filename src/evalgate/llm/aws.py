"""Reads what is particular to Amazon Bedrock in a reply: its errors, and its token counts."""

import re
from collections.abc import Mapping

from evalgate.llm.providers.base import Tokens

ERROR_TYPE = "x-amzn-errortype"
# In the order of `tokens_of`'s arguments.
_COUNTS = tuple(
    f"x-amzn-bedrock-{name}-token-count"
    for name in ("input", "output", "cache-read-input", "cache-write-input")
)
# The status that means elsewhere what each error means here. In a stream they have none.
_STATUSES = {
    "throttlingexception": 429,
    "toomanyrequestsexception": 429,
    "servicequotaexceededexception": 429,
    "modelnotreadyexception": 503,
    "serviceunavailableexception": 503,
    "internalserverexception": 500,
    "modelerrorexception": 500,
    "modelstreamerrorexception": 500,
    "modeltimeoutexception": 408,
    "accessdeniedexception": 403,
    "expiredtokenexception": 403,
    "incompletesignatureexception": 403,
    "invalidsignatureexception": 403,
    "unrecognizedclientexception": 403,
    "resourcenotfoundexception": 404,
    "validationexception": 400,
}
_NO_MODEL = (
    r"model identifier is invalid|on-demand throughput isn.t supported"
    r"|action doesn.t support the model|reached the end of its life"
)
_TOO_LONG = r"too many input tokens|(texts/\d+|inputtext): expected maxlength"
# What a model may refuse, by the name that the adapter knows it by.
_FEATURES = {
    "schema": r"outputconfig|textformat",
    "stop": r"support the stopsequences",
    "temperature": r"support the temperature",
    "top_p": r"support the topp",
    "system": r"support system messages",
    "greeting": r"must start with a user message",
}


def kept_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Pick the headers without which a replayed reply would be read differently."""
    return {name: headers[name] for name in (ERROR_TYPE, *_COUNTS) if name in headers}


def equivalent_status(error_type: str, message: str) -> int | None:
    """Give the usual status for an AWS error, or None if the type is not one that is known."""
    status = _STATUSES.get(error_type.partition(":")[0].rpartition("#")[2].lower())
    if status == 400 and re.search(_NO_MODEL, message, re.I):
        return 404
    return 413 if status == 400 and re.search(_TOO_LONG, message, re.I) else status


def refused_feature(message: str) -> str | None:
    return next((name for name, said in _FEATURES.items() if re.search(said, message, re.I)), None)


def tokens_of(fresh: int | None, output: int | None, read: int | None, put: int | None) -> Tokens:
    """Add up Bedrock's counts, whose input leaves out what was read from or put in the cache."""
    read, put = read or 0, put or 0
    return Tokens(None if fresh is None else fresh + read + put, output, read, put)


def tokens_in(headers: Mapping[str, str]) -> Tokens | None:
    """Read InvokeModel's counts, which many models' bodies lack. Embeddings have no output."""
    given = (headers.get(name, "") for name in _COUNTS)
    fresh, output, read, put = (int(n) if re.fullmatch("[0-9]{1,15}", n) else None for n in given)
    return None if fresh is None else tokens_of(fresh, output or 0, read, put)


def is_unreachable(error: BaseException | None) -> bool:
    """Whether botocore got no credentials because their source is down, and not by its refusal."""
    from botocore import exceptions

    for _ in range(10):
        if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
            return True
        if isinstance(error, exceptions.ClientError):
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            return bool(status >= 500 or status == 429 or "Throttling" in str(error))
        error = error and error.__context__
    return False
