"""Describes an operation, and the scopes that a key may hold."""

from typing import NamedTuple

SCOPES = ("EVALS:READ", "EVALS:WRITE", "FLOWS:READ", "FLOWS:WRITE", "FLOWS:EXECUTE")

# Any one scope of a group is enough.
READ = SCOPES
READ_SCORES = ("EVALS:READ", "EVALS:WRITE", "FLOWS:READ", "FLOWS:EXECUTE")
WRITE = ("EVALS:WRITE",)
RUN = ("FLOWS:EXECUTE", "EVALS:WRITE")
EXECUTE = ("FLOWS:EXECUTE",)
DEPLOY = ("FLOWS:WRITE",)

# Stands for the newest run, wherever the id of one is taken.
LAST = "last"
NEXT_CURSOR_HEADER = "X-Next-Cursor"


class Operation(NamedTuple):
    """A route, whose request is one JSON object: the path's parameters, and the query or body.

    Its handler is the function of the operation's name in `module`, which loads on first use. The
    handler's annotations give the types of the request and the reply.
    """

    method: str
    path: str
    module: str
    scopes: tuple[str, ...]
    status: int = 200
    # Its OpenAPI tag, by which generated clients group it. By default, the module's name.
    tag: str = ""
    # Whether sending it twice does no harm. A GET never does.
    idempotent: bool = False
    # Whether its reply over HTTP is a JSON array.
    array: bool = False
    # A page is {page_key: [...], "nextCursor"}. HTTP sends the array, and the cursor in a header.
    page_key: str | None = None
