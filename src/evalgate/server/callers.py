"""Finds whose key a request carries."""

import asyncio
import logging

from evalgate.schema.errors import EvalgateError, Unavailable
from evalgate.schema.refusals import Unauthorized
from evalgate.service.accounts.keys import authenticate
from evalgate.service.context import Caller
from evalgate.store.database import Store

_log = logging.getLogger(__name__)


async def caller_of(store: Store, key: str) -> Caller:
    try:
        return await asyncio.to_thread(authenticate, store, key)
    except Unauthorized:
        raise
    except EvalgateError as error:
        # It says where the database is, which is not for a caller who is still unknown.
        _log.error("%s", error)
        raise Unavailable("the server cannot use its database; its log says why.") from None
