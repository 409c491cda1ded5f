"""Decides whose traffic is checked, and turns a refusal into the end of the invocation."""

import functools
import json
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NoReturn
from urllib.parse import urlsplit

from evalgate.llm.meter import current_meter, sending, service_urls
from evalgate.llm.network import sockets
from evalgate.schema.errors import Aborted
from evalgate.schema.secrets import mask
from evalgate.schema.text import shorten
from evalgate.tracing.threads import threads_join_their_run

_VARIABLE = "EVALGATE_NETWORK_GUARD"
_STARTUP = str(Path(__file__).with_name("startup"))
_PORTS = {"http": 80, "https": 443}
_OUTSIDE = "code outside any case (an import, or a thread that no case started)"
_CHILD = "a child process"

_lock = threading.RLock()
# The guards that hold for threads with no meter, and for child processes.
_everywhere: list["Guard"] = []
_until_exit = ExitStack()


class Guard:
    """Refuses the model calls that pass no meter and, when offline, connections to other hosts."""

    def __init__(self, flags: str, *, offline: bool, allowed: Iterable[str] = ()) -> None:
        """`allowed` holds hosts, each with an optional port, and URLs."""
        # On a server, a thread with no meter is doing other work.
        self.shares_process = False
        self._flags = flags
        self._hosts = list(_hosts([*allowed, *_proxies()])) if offline else None
        self._services: set[str] = set()
        self._pid = os.getpid()
        self._report = Path(tempfile.gettempdir(), f"evalgate-refused-{os.urandom(12).hex()}")
        self._stray: Aborted | None = None
        self._rules = self.rules_for(_OUTSIDE, self.note)
        _install()

    def hold_process(self) -> None:
        """Guard every thread and child until the process exits. For a command, before imports."""
        with _lock:
            self._allow_services()
            _everywhere.append(self)
            if _everywhere.count(self) == 1:
                _tell_children()

    @contextmanager
    def everywhere(self) -> Iterator[None]:
        """Guard threads that have no meter, and new Python processes."""
        if self.shares_process:
            yield
            return
        self.hold_process()
        try:
            yield
        finally:
            with _lock:
                _everywhere.remove(self)
                if self not in _everywhere:
                    _tell_children()

    def rules_for(self, who: str, note: Callable[[Aborted], None]) -> sockets.Rules:
        """Make the rules for some code. `note` gets each refusal, which that code may catch."""

        def refuse(what: str, where: str) -> NoReturn:
            error = self._refusal(_CHILD if self.is_forked else who, what, where)
            if self.is_forked:
                with self._report.open("a", encoding="utf-8") as file:
                    file.write(json.dumps([what, where]) + "\n")
            else:
                note(error)
            raise error

        self._allow_services()
        return sockets.Rules(self._hosts, refuse, _is_metered)

    @property
    def is_forked(self) -> bool:
        return os.getpid() != self._pid

    def note(self, refusal: Aborted) -> None:
        """Keep a refusal that no running case answers for."""
        self._stray = self._stray or refusal

    def raise_if_refused(self, during: str = "") -> None:
        """Raise what was refused outside a case, or in a child process, since the last time."""
        with suppress(OSError, ValueError):
            first = self._report.read_text(encoding="utf-8").partition("\n")[0]
            who = f"{_CHILD}, while {during} ran," if during else _CHILD
            self.note(self._refusal(who, *json.loads(first)))
            self._report.unlink()
        stray, self._stray = self._stray, None
        if stray:
            raise stray

    def _allow_services(self) -> None:
        if self._hosts is not None and (added := service_urls - self._services):
            self._services |= added
            self._hosts += _hosts(added)
            with _lock:
                _tell_children()

    def _refusal(self, who: str, what: str, where: str) -> Aborted:
        where = shorten(mask(where))
        if what == "connection":
            return Aborted(
                f"--replay is offline, and {who} tried to reach {where}. Fake that call, or add "
                "the host to allow_hosts under [tool.evalgate], or to EVALGATE_ALLOW_HOSTS."
            )
        return Aborted(
            f"{self._flags} cannot cover a model call that {who} tried to make to {where}, so it "
            "was not sent. Make it in the gate's process, from the target or a fixture, through "
            f"boto3, httpx or an SDK built on it (such as OpenAI's or Google's); or run without "
            f"{self._flags}. allow_hosts does not apply to model calls."
        )


@functools.cache
def _install() -> None:
    # For good, so that a leftover's threads stay guarded and a pool's later work does not.
    _until_exit.enter_context(threads_join_their_run())
    sockets.install(_current_rules)


def _current_rules() -> sockets.Rules | None:
    if meter := current_meter():
        return meter.rules
    return next((guard._rules for guard in _everywhere[-1:]), None)


def _is_metered() -> bool:
    return sending.get() and current_meter() is not None


def unguarded_environment() -> dict[str, str]:
    """Copy the environment for a program that the flags do not cover, in whatever language."""
    with _lock:
        environment = dict(os.environ)
    if _VARIABLE in environment and (paths := _remove_guard(environment)):
        environment["PYTHONPATH"] = os.pathsep.join(paths)
    return environment


def _remove_guard(environment: MutableMapping[str, str]) -> list[str]:
    """Remove the guard's variable and PYTHONPATH. Returns the other folders that it listed."""
    environment.pop(_VARIABLE, None)
    return [p for p in environment.pop("PYTHONPATH", "").split(os.pathsep) if p and p != _STARTUP]


def _tell_children() -> None:
    paths = _remove_guard(os.environ)
    for guard in _everywhere[-1:]:
        paths.insert(0, _STARTUP)
        os.environ[_VARIABLE] = json.dumps([guard._hosts, str(guard._report)])
    if paths:
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)


def _proxies() -> list[str]:
    """List the proxies, which may be reached: what is asked of them is checked."""
    names = ("http_proxy", "https_proxy", "all_proxy")
    return [value for name, value in os.environ.items() if name.lower() in names]


def _hosts(addresses: Iterable[str]) -> Iterator[tuple[str, int | None]]:
    for address in addresses:
        if "//" not in address:
            is_bare_ipv6 = address.count(":") > 1 and "[" not in address and "@" not in address
            address = f"//[{address}]" if is_bare_ipv6 else f"//{address}"
        with suppress(ValueError):
            url = urlsplit(address)
            if url.hostname:
                yield sockets.plain_host(url.hostname), url.port or _PORTS.get(url.scheme)
