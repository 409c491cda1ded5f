"""The names of events."""

from evalgate.schema.errors import DefinitionError
from evalgate.schema.text import quote

RESERVED_PREFIX = "duraton/"
RUN_FINISHED = f"{RESERVED_PREFIX}run.finished"
MAX_EVENT_NAME_LENGTH = 200


def check_event_name(name: object, *, sending: bool = True) -> str:
    """Refuses a bad event name. Only evalgate sends a reserved one; a flow may wait for it."""
    if not isinstance(name, str) or not name.strip() or len(name) > MAX_EVENT_NAME_LENGTH:
        raise DefinitionError(
            f"an event's name is text of 1 to {MAX_EVENT_NAME_LENGTH} characters, "
            'such as "ticket.created"'
        )
    if name.startswith(RESERVED_PREFIX) and (sending or name != RUN_FINISHED):
        raise DefinitionError(
            f"the event name {quote(name)} is reserved: evalgate alone sends events that start "
            f'with "{RESERVED_PREFIX}", and only "{RUN_FINISHED}". Choose another name.'
        )
    return name
