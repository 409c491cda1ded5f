"""`evalgate init`: a starter suite that passes offline."""

from pathlib import Path
from typing import Annotated

import typer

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
_YAML_PATH = Path("evals", "starter.eval.yaml")
_YAML_STARTER = """\
# A first suite. For completion and checks in your editor, run
#   evalgate schema > evals/evalgate.schema.json
# and make this the first line: # yaml-language-server: $schema=evalgate.schema.json
name: starter-yaml

# A stand-in that needs no key. Replace it with one of:
#   target: {python: "my_app:answer"}
#   target: {agent: {model: "openai:gpt-5.4-mini", system_prompt: You answer for our shop.}}
#   target: {http: {url: "http://127.0.0.1:8000/chat", output: answer}}
#   target: {command: [node, agent.js]}
target:
  flow:
    steps:
      - name: reply
        type: template
        template: "Thank you. We have opened a ticket: {{message}}"

# These apply to every case. A soft grader warns, and fails only under --strict.
graders:
  - no_error
  - {latency: 3000, soft: true}

# Or the path of a spreadsheet, with columns such as message and expect:contains.
cases:
  - name: opens-a-ticket
    message: Where is order 1001?
    expect:
      - contains_all: [ticket, order 1001]
  - name: promises-nothing
    message: I was charged twice
    expect:
      - starts_with: Thank you
      - not_contains: refund
"""


def init(
    cwd: Cwd = None,
    yaml: Annotated[bool, typer.Option("--yaml", help="Write it in YAML, with no Python.")] = False,
) -> None:
    """Write a starter suite that passes offline."""
    import shlex

    folder = cwd or Path()
    if not folder.is_dir():
        raise ConfigError(f"--cwd: {folder} is not a folder. Create it, or name another.")
    path = folder / (_YAML_PATH if yaml else _STARTER_PATH)
    try:
        path.parent.mkdir(exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(_YAML_STARTER if yaml else _STARTER)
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
