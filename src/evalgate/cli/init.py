"""`evalgate init`: a starter suite that passes offline."""

from pathlib import Path

from evalgate.cli.options import Cwd
from evalgate.cli.output import echo
from evalgate.schema.errors import ConfigError

_STARTER_PATH = Path("evals", "starter_eval.py")
_STARTER = '''\
"""A first suite. Replace `answer` with an import of your own flow or agent."""

from evalgate import Case, called_tool, contains, define_eval, latency, tool


@tool
def order_status(order_id: str) -> str:
    return {"1001": "in transit", "1002": "delivered"}.get(order_id, "unknown")


def answer(message: str) -> str:
    order_id = "".join(filter(str.isdigit, message))
    if not order_id:
        return "What is your order number?"
    return f"Order {order_id} is {order_status(order_id)}."


suite = define_eval(
    name="starter",
    target=answer,
    # These apply to every case. A soft grader warns, and fails only under --strict.
    graders=[latency(3000).soft()],
    cases=[
        Case(
            "looks-up-the-order",
            variables={"message": "Where is order 1001?"},
            expect=[called_tool("order_status", args={"order_id": "1001"}), contains("in transit")],
        ),
        Case(
            "asks-for-the-number",
            variables={"message": "Where is my order?"},
            expect=[contains("order number")],
        ),
    ],
)
'''


def init(cwd: Cwd = None) -> None:
    """Write a starter suite that passes offline."""
    import shlex

    folder = cwd or Path()
    if not folder.is_dir():
        raise ConfigError(f"--cwd: {folder} is not a folder. Create it, or name another.")
    path = folder / _STARTER_PATH
    try:
        path.parent.mkdir(exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(_STARTER)
    except FileExistsError as error:
        raise ConfigError(
            f"{error.filename} already exists, and init never overwrites. "
            "Move it, or choose another folder with --cwd."
        ) from None
    except OSError as error:
        raise ConfigError(
            f"cannot write {path}: {error.strerror}. Choose another folder with --cwd."
        ) from None
    echo(f"Wrote {path}")
    echo("Next: evalgate run" + (f" --cwd {shlex.quote(str(cwd))}" if cwd else ""))
