"""Builds the command tree, importing only the command that was typed."""

import importlib
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise, takewhile
from typing import Annotated, Any

import typer

from evalgate.cli.output import echo, echo_error
from evalgate.schema.errors import ConfigError, ExitCode
from evalgate.schema.version import __version__

# Each is a function, or a Typer holding subcommands.
_COMMANDS = {
    "run": "run:run",
    "eval": "run:eval_commands",
    "regrade": "regrade:regrade",
    "audit": "audit:audit",
    "merge": "merge:merge",
    "compare": "history:compare",
    "init": "init:init",
    "schema": "schema:schema",
    "list": "workspace:list_suites",
    "ensure": "ensure:ensure",
    "flows": "ensure:flow_commands",
    "agents": "ensure:agent_commands",
    "pull": "ensure:pull",
    "suites": "suites.commands:commands",
    "runs": "runs.commands:commands",
    "datasets": "runs.datasets:commands",
    "import": "importing:commands",
    "mcp": "serve:mcp",
    "history": "history:history",
    "decompose": "decompose:decompose",
    "show": "history:show",
    "prune": "prune:prune",
    "view": "serve:view",
    "serve": "serve:serve",
    "worker": "serve:worker",
    "keys": "keys:commands",
}


def _print_version(asked: bool) -> None:
    if asked:
        echo(f"evalgate {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """A CI gate for LLM flows and agents.

    Exit codes: 0 passed, 1 failed, 2 misconfigured, 3 undecided, 130 or 143 interrupted.
    """


def invoke(arguments: list[str], loaded: Callable[[], None]) -> int:
    """Run the command that was typed, and call `loaded` once its modules are in."""
    try:
        command = command_for(arguments)
        loaded()
        return int(command.main(arguments, standalone_mode=False) or 0)
    except typer.TyperException as error:
        if not arguments:  # The message is the help.
            echo_error(error.format_message())
            return ExitCode.MISCONFIGURED
        context = getattr(error, "ctx", None)
        hint = f"\nSee `{context.command_path} --help`." if context else ""
        message = error.format_message().replace(": Value error, ", ": ", 1)
        raise ConfigError(message + hint) from None
    except typer.Abort:
        return ExitCode.INTERRUPTED


def command_for(arguments: Sequence[str]) -> Any:
    app = typer.Typer(add_completion=False, rich_markup_mode=None, no_args_is_help=True)
    typed = [word for word in arguments[:1] if word in _COMMANDS]
    # After a command, --help is that command's. Typer would import pydantic for the root's.
    app.callback(add_help_option=not typed)(_root)
    is_eval_run = list(arguments[:2]) == ["eval", "run"]
    for name in typed or _COMMANDS:
        module, _, attribute = _COMMANDS[name].partition(":")
        command = getattr(importlib.import_module(f"evalgate.cli.{module}"), attribute)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, add_help_option=not is_eval_run)
        else:
            app.command(name)(command)
    tree = typer.main.get_command(app)
    words = list(arguments)
    chosen: Any = tree
    while words and words[0] in getattr(chosen, "commands", ()):
        chosen = chosen.commands[words.pop(0)]
    _refuse_swallowed_flags(chosen, words)
    _refuse_repeated_flags(chosen, words)
    return tree


def _refuse_swallowed_flags(command: Any, arguments: list[str]) -> None:
    """Refuse a flag that would be taken as a value, as in `--label $UNSET --strict`."""
    options = [each for each in command.params if each.param_type_name == "option"]
    takes_value = {flag: not o.is_flag for o in options for flag in (*o.opts, *o.secondary_opts)}
    for flag, following in pairwise(takewhile("--".__ne__, arguments)):
        if takes_value.get(flag) and following.partition("=")[0] in takes_value:
            raise ConfigError(
                f"{flag} needs a value, and is followed by the flag {following}. "
                f"Give {flag} its value, or leave it out."
            )


def _refuse_repeated_flags(command: Any, arguments: list[str]) -> None:
    """Refuse a repeated single-value flag, of which the parser would keep the last value."""
    parser = command.make_parser(typer.Context(command, resilient_parsing=True))
    for flag, count in Counter(parser.parse_args(arguments)[2]).items():
        if count > 1 and not (flag.is_flag or flag.multiple):
            raise ConfigError(
                f"{flag.opts[0]} takes one value, and is given {count} times. Keep one."
            )
