"""`command_target`: a program in any language, started once a run or once a turn."""

import errno
import json
import os
import shutil
import signal
import sys
from collections.abc import Awaitable, Callable, Container, Sequence
from contextlib import closing
from typing import NoReturn

from evalgate.llm.network.guard import unguarded_environment
from evalgate.schema.errors import Aborted, ConfigError, DefinitionError, EvalgateError, Unavailable
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.text import shorten
from evalgate.targets.base import Runtime, TakeTurn, Target, TurnInput, current_runtime
from evalgate.targets.programs import Program, end_of
from evalgate.targets.unasked import Unasked
from evalgate.tracing.time_limits import clocks_stopped
from evalgate.tracing.trace import Trace

# EX_TEMPFAIL, of sysexits.h.
_OUTAGE = 75
_SHORTAGES = (errno.EAGAIN, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC)
_EXAMPLE = '["node", "agent.js"]'


class CommandTarget(Target):
    """A program that reads JSON and prints its answer.

    It has no wire form, so neither a store nor a request to a server can hold one.
    """

    is_remote = True
    serves_mocks = False

    def __init__(self, name: str, argv: list[str], otel: bool) -> None:
        self.name = name
        self.otel = otel
        self._argv = argv
        # Now, since another suite's target may change the working folder.
        self._folder = os.getcwd()
        # The arguments may hold a secret.
        self._shown = shorten(argv[0])

    def prepare(self, runtime: Runtime, replay: bool) -> None:
        if os.name != "posix":
            raise ConfigError(self._cannot_start("it needs Linux or macOS. On Windows, use WSL"))
        program = self._argv[0]
        path = os.path.join(self._folder, program)
        if shutil.which(path if os.sep in program else program):
            return
        if os.sep in program and os.path.isfile(path):
            cause = "it is not executable. Run chmod +x on it, or put its interpreter first"
        elif " " in program:
            cause = f"there is no such program. Give each argument its own item, as in {_EXAMPLE}"
        elif os.sep in program:
            cause = f"there is no program at {shorten(os.path.normpath(path))}. Correct the path"
        elif os.path.isfile(path):
            cause = f"it is not on PATH. Write ./{self._shown}, or put its interpreter first"
        else:
            cause = "it is not on PATH. Install it, or give its path"
        raise ConfigError(self._cannot_start(cause))

    def intercepts(self, tool_name: str, runtime: Runtime) -> NoReturn:
        subject = f"the mock for {shorten(tool_name)!r}" if tool_name else "a replay"
        raise DefinitionError(
            f"{subject} cannot be served: {self.name} is a command_target, whose tools run inside "
            "the program. Remove tool_mocks and any checkpoint, and fake the tool there.",
            path="input.toolMocks",
        )

    def refuse_unasked(
        self, variables: JsonObject, messages: list[JsonObject], unasked: Unasked
    ) -> None:
        unasked.refuse_answers(variables, self.name, "give it another name")
        unasked.refuse_answers_in_metadata(variables, self.name)

    def check_input(self, variables: JsonObject, messages: list[JsonObject]) -> list[str]:
        return []

    async def execute(
        self, trace: Trace, variables: JsonObject, messages: list[JsonObject]
    ) -> object:
        return await self._ask(trace, {"variables": variables, "messages": messages})

    def check_turns(
        self, variables: JsonObject, messages: list[JsonObject], meant: Container[str] = ()
    ) -> list[str]:
        return []

    def converse(self, trace: Trace) -> TakeTurn:
        async def speak(turn: TurnInput) -> object:
            sent = {"variables": turn.variables, "messages": turn.messages}
            return await self._ask(trace, sent | {"sessionId": turn.session_id})

        return speak

    async def _ask(self, trace: Trace, sent: JsonObject) -> Json:
        if not self.otel:
            return await self._run(trace, sent, {})
        from evalgate.targets.remote import begin_request

        request = begin_request(trace)

        async def await_children(program: Program) -> None:
            # They have its trace context, and any spans that they hold die with them.
            seconds = current_runtime().otlp.wait
            with clocks_stopped():
                if not await program.wait_for_children(seconds):
                    request.lost = (
                        f"a process that {self._shown} started still ran {seconds:g} s after it "
                        "exited, and was killed with any spans that it held. Have the program "
                        "stop or wait for its children, or raise otlp_wait"
                    )

        variables = _exporting(request.traceparent, request.endpoint)
        try:
            output = await self._run(trace, sent, variables, await_children)
        except _Failed:
            # What it did and spent before it failed still counts.
            await request.collect(None, has_exited=True)
            raise
        except BaseException:
            request.abandon()
            raise
        await request.collect(output, has_exited=True)
        return output

    async def _run(
        self,
        trace: Trace,
        sent: JsonObject,
        variables: dict[str, str],
        after_exit: Callable[[Program], Awaitable[None]] | None = None,
    ) -> Json:
        trace.start_clock()
        with closing(self._start(trace, sent, variables)) as program:
            status = 0
            try:
                status = await program.wait()
                trace.stop_clock()
                if after_exit and not status:
                    await after_exit(program)
                await program.drain()
            finally:
                # It joins what the case printed, unless it is about to be the error.
                if not status and (said := end_of(program.stderr)):
                    print(said, file=sys.stderr)
        if status:
            said = end_of(program.stderr) or end_of(program.stdout)
            ending = f"{self._shown} {_ending(status)}" + (f": {said}" if said else "")
            raise (Unavailable if status == _OUTAGE else _Failed)(ending)
        return self._parse(program.stdout)

    def _start(self, trace: Trace, sent: JsonObject, variables: dict[str, str]) -> Program:
        given = f"{json.dumps(sent)}\n".encode()
        try:
            return Program(self._argv, self._folder, unguarded_environment() | variables, given)
        except OSError as error:
            if error.errno in _SHORTAGES:
                cause = f"{error.strerror}. Free some, or lower --concurrency"
                raise Unavailable(self._cannot_start(cause)) from None
            cause = f"{error.strerror}. A script needs a #! line that names an installed program"
            trace.abort(Aborted(self._cannot_start(cause)))

    def _cannot_start(self, cause: str) -> str:
        return f"command_target {self.name!r} cannot start {self._shown!r}: {cause}."

    def _parse(self, printed: bytearray) -> Json:
        try:
            text = printed.decode("utf-8-sig").rstrip("\r\n")
        except UnicodeDecodeError:
            raise _Failed(
                f"{self._shown} printed bytes that are not UTF-8 text. Have it print UTF-8."
            ) from None
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            return text
        # Plain text such as 1.50 only happens to be JSON, and must stay as it was written.
        return value if isinstance(value, dict | list) else text


class _Failed(EvalgateError):
    """The program ran to its end, and gave no answer."""


def _ending(status: int) -> str:
    if status > 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"


def _exporting(traceparent: str, endpoint: str) -> dict[str, str]:
    """Make the variables that point an OpenTelemetry SDK at the gate, whatever else is set."""
    variables = {
        "TRACEPARENT": traceparent,
        "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint,
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{endpoint}/v1/traces",
    }
    names = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    chosen = next(filter(None, map(os.environ.get, names)), None)
    variables |= dict.fromkeys(names, "http/json" if chosen == "http/json" else "http/protobuf")
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if direct != "*":
        hosts = f"{direct},127.0.0.1" if direct else "127.0.0.1"
        variables |= {"no_proxy": hosts, "NO_PROXY": hosts}
    return variables


def command_target(
    name: str, argv: Sequence[str | os.PathLike[str]], *, otel: bool = False
) -> CommandTarget:
    """A target that starts `argv`, with no shell, once a run or once a turn.

    The program reads `{"variables", "messages"}` as JSON, and prints its answer. With `otel`, the
    spans that it exports become the run's trace.
    """
    if not isinstance(name, str) or not name.strip():
        raise DefinitionError(f'command_target takes a name first: command_target("a", {_EXAMPLE})')
    try:
        if not isinstance(otel, bool):
            raise DefinitionError("otel must be True or False")
        return CommandTarget(name, _arguments(argv), otel)
    except DefinitionError as error:
        raise error.within(f"command_target {shorten(name)!r}") from None


def _arguments(argv: object) -> list[str]:
    if not isinstance(argv, list | tuple) or not argv or argv[0] == "":
        raise DefinitionError(
            f"argv must be a list of the program and its arguments, such as {_EXAMPLE}. "
            "No shell reads it."
        )
    arguments = [os.fspath(each) if isinstance(each, os.PathLike) else each for each in argv]
    for index, argument in enumerate(arguments):
        if not isinstance(argument, str):
            kind = type(argument).__name__
            raise DefinitionError(f"argv[{index}] must be text or a path, not {kind}")
        if "\0" in argument:
            raise DefinitionError(f"argv[{index}] has a NUL character, which no argument can hold")
    return arguments
