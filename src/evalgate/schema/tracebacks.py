"""Tracebacks of the user's code, without our frames."""

import os
import traceback

from evalgate.schema.text import shorten_middle

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
# "<string>" is generated code, such as the `__init__` of a dataclass.
_PLUMBING = (_OURS, "<frozen ", "<string>", os.path.join(os.path.dirname(os.__file__), ""))


def is_users_file(filename: str) -> bool:
    return not filename.startswith(_PLUMBING) or (
        "site-packages" in filename and not filename.startswith(_OURS)
    )


def is_project_file(filename: str) -> bool:
    return is_users_file(filename) and "site-packages" not in filename


def user_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__, limit=-60)
    return [frame for frame in frames if is_users_file(frame.filename)]


def user_traceback(error: BaseException) -> str:
    """The last frames, one `file:line` and its source each."""
    try:
        here = os.path.join(os.getcwd(), "")
    except OSError:  # The user's code moved into a folder that is now gone.
        here = ""
    frames = user_frames(error)
    # Deep inside a library, the caller's own line is the one to fix.
    own = [frame for frame in frames if is_project_file(frame.filename)][-5:]
    shown = own + [frame for frame in frames[-1:] if frame not in own]
    lines = [
        f"{frame.filename.removeprefix(here)}:{frame.lineno} in {frame.name}: {frame.line}"
        for frame in shown
    ]
    return shorten_middle("\n".join(lines), 2000)
