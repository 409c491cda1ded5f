"""Defines a simulated user: a model that plays the user of a conversation."""

from dataclasses import dataclass

from evalgate.definitions.fields import Fields, inside, is_count
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.limits import MAX_TURNS

DEFAULT_MAX_TURNS = 10


@dataclass(frozen=True, slots=True)
class SimulatedUser:
    goal: str
    persona: str | None = None
    model: str | None = None
    # The most messages that it may send. Scripted turns do not count.
    max_turns: int = DEFAULT_MAX_TURNS

    @property
    def wire(self) -> JsonObject:
        """The wire form, without defaults."""
        limit = None if self.max_turns == DEFAULT_MAX_TURNS else self.max_turns
        given = {"persona": self.persona, "model": self.model, "maxTurns": limit}
        return {"goal": self.goal} | {k: v for k, v in given.items() if v}


def as_user(given: object) -> SimulatedUser | None:
    """Validate a case's user, which is a `SimulatedUser`, its wire form or its goal."""
    if given is None or isinstance(given, SimulatedUser):
        return given
    with inside("input.user", "user"):
        fields = Fields({"goal": given} if isinstance(given, str) else given, "it")
        limit = fields.take(
            "maxTurns", lambda n: is_count(n) and n <= MAX_TURNS, f"from 1 to {MAX_TURNS:,}"
        )
        user = SimulatedUser(
            fields.text("goal", required=True),
            fields.optional_text("persona"),
            fields.text("model"),
            limit or DEFAULT_MAX_TURNS,
        )
        fields.finish()
    return user
