"""What describes an operation, and the scopes that a key may hold."""

from typing import NamedTuple

SCOPES = ("EVALS:READ", "EVALS:WRITE", "FLOWS:READ", "FLOWS:WRITE", "FLOWS:EXECUTE")

# Any one scope of a group is enough.
READ = SCOPES
WRITE = ("EVALS:WRITE",)
RUN = ("FLOWS:EXECUTE", "EVALS:WRITE")
EXECUTE = ("FLOWS:EXECUTE",)
DEPLOY = ("FLOWS:WRITE",)

NEXT_CURSOR_HEADER = "X-Next-Cursor"


class Operation(NamedTuple):
    """Its request is one JSON object: the path's parameters, with the query or the body.

    Its handler is the function of the operation's name in `evalgate.service.<module>`, and its
    request is checked by `evalgate.service.requests.<request>`. Both load on first use.
    """

    method: str
    path: str
    module: str
    request: str
    scopes: tuple[str, ...]
    status: int = 200
    # Whether sending it twice does no harm. A GET never does.
    idempotent: bool = False
    # Whether its reply over HTTP is a JSON array.
    array: bool = False
    # A page is {page_key: [...], "nextCursor"}. HTTP sends the array, and the cursor in a header.
    page_key: str | None = None
