"""What an operation works with, and on whose behalf."""

from collections.abc import Iterable
from typing import Protocol

from evalgate.definitions.catalog import Catalog
from evalgate.runner.session import Session
from evalgate.schema.dataclass import dataclass
from evalgate.schema.jsonvalue import JsonObject
from evalgate.service.operation import SCOPES
from evalgate.store.database import Store

DEFAULT_ACCOUNT = "default"


class Queue(Protocol):
    # Whether `enqueue` performs the job before it returns.
    inline: bool

    async def enqueue(self, job: str, key: str, payload: JsonObject) -> None:
        """Has `service.jobs.perform` do the job, at least once. A key seen before adds nothing."""


@dataclass
class Service:
    """A process's store, queue and session. Provider keys come from its environment alone."""

    store: Store
    queue: Queue
    # The code that this process loaded with --app.
    catalog: Catalog
    session: Session
    # Whether its jobs go to workers, which may have apps that it has not.
    shares_work: bool = False


@dataclass(frozen=True)
class Caller:
    account: str = DEFAULT_ACCOUNT
    scopes: tuple[str, ...] = SCOPES
    key_id: str | None = None
    daily_limit: int | None = None
    # What an edit stamps as `lastModifiedSource`; an ensure stamps "sdk".
    source: str = "api"

    def has_any(self, scopes: Iterable[str]) -> bool:
        return any(scope in self.scopes for scope in scopes)
