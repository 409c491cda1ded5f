"""Validates each handler's reply against its return annotation, which OpenAPI publishes.

Run as a script, this is the `evalgate` command with that check on.
"""

import functools
import inspect
import sys
import threading

from pydantic import ConfigDict, TypeAdapter, ValidationError

from evalgate.service import dispatch

MISMATCH = "does not fit its declared type"

_building = threading.Lock()


@functools.cache
def _validator(name):
    # Pydantic takes no config for a bare TypedDict, but passes one down to it.
    with _building:
        config = ConfigDict(strict=True, extra="forbid")
        return TypeAdapter(list[dispatch.reply_type(name)], config=config)


def checked(name, reply):
    try:
        _validator(name).validate_python([reply])
    except ValidationError as error:
        raise AssertionError(f"the reply of {name} {MISMATCH}: {str(error)!a}") from None
    return reply


def check_replies():
    find = dispatch.handler_of

    def handler_of(name):
        handler = find(name)

        def call(*arguments):
            return checked(name, handler(*arguments))

        async def call_async(*arguments):
            return checked(name, await handler(*arguments))

        return functools.wraps(handler)(
            call_async if inspect.iscoroutinefunction(handler) else call
        )

    dispatch.handler_of = handler_of


if __name__ == "__main__":
    from evalgate.cli.main import main

    check_replies()
    sys.argv[0] = "evalgate"
    sys.exit(main())
