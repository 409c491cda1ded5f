"""Makes the id of a conversation's session, in a form that a recording can recognise."""

import os
import re

# A version 4 UUID whose middle is fixed. Apps that shorten an id keep one of its random ends.
_ID = re.compile(rb"[0-9a-f]{8}(-?)e7a1-?46a7-?9e[0-9a-f]{2}-?[0-9a-f]{12}")
_STAND_IN = b"00000000-e7a1-46a7-9e00-000000000000"


def new_session_id() -> str:
    digits = os.urandom(11).hex()
    return f"{digits[:8]}-e7a1-46a7-9e{digits[8:10]}-{digits[10:]}"


def session_id_in(data: bytes) -> bytes | None:
    found = _ID.search(data) if b"e7a1" in data else None
    return found[0] if found else None


def with_session_id(data: bytes, session_id: bytes = _STAND_IN) -> bytes:
    """Replace every session's id, with or without its hyphens, by this one or by a constant."""
    if b"e7a1" not in data:
        return data
    bare = session_id.replace(b"-", b"")
    whole = b"-".join((bare[:8], bare[8:12], bare[12:16], bare[16:20], bare[20:]))
    return _ID.sub(lambda found: whole if found[1] else bare, data)
