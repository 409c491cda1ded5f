"""Acts once on a form that is sent twice, as by a double click."""

import asyncio
from collections.abc import Awaitable, Callable

from starlette.responses import Response

_REMEMBERED_SECONDS = 30


class Submissions:
    """The forms that this process is acting on, or has just acted on."""

    def __init__(self) -> None:
        self._answers: dict[str, asyncio.Future[Response]] = {}

    async def once(self, identity: str, act: Callable[[], Awaitable[Response]]) -> Response:
        """Act, or give the answer to the same submission: a browser shows only its last one."""
        if identity not in self._answers:
            answer = self._answers[identity] = asyncio.ensure_future(act())
            answer.add_done_callback(lambda done: self._forget(identity, done))
        return await self._answers[identity]

    def _forget(self, identity: str, done: asyncio.Future[Response]) -> None:
        """Forget a failure at once, so that sending the form again tries again."""
        if done.cancelled() or done.exception() or done.result().status_code >= 400:
            del self._answers[identity]
        else:
            done.get_loop().call_later(_REMEMBERED_SECONDS, self._answers.pop, identity)
