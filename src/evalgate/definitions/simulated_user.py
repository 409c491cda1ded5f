"""Defines a simulated user: a model that plays the user of a conversation."""

from dataclasses import asdict

from evalgate.definitions.fields import Fields, inside, is_count
from evalgate.llm.names import parse_model
from evalgate.schema.dataclass import dataclass
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.limits import MAX_TURNS

DEFAULT_MAX_TURNS = 10


@dataclass(frozen=True, slots=True)
class SimulatedUser:
    """A user whom a model plays in a conversation, as `simulated_user` returns it."""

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


def simulated_user(
    goal: str,
    *,
    persona: str | None = None,
    model: str | None = None,
    max_turns: int = DEFAULT_MAX_TURNS,
) -> SimulatedUser:
    """Define a user, played by a model, who talks to the target until `goal` is met or cannot be.

    `model` is by default the first default judge's. A case errors if the user has not finished
    after `max_turns` messages.
    """
    with inside("", "simulated_user"):
        return _read({"goal": goal, "persona": persona, "model": model, "max_turns": max_turns})


def as_user(given: object) -> SimulatedUser | None:
    """Validate a case's user, which is a `SimulatedUser`, its wire form or its goal."""
    if given is None:
        return None
    if isinstance(given, SimulatedUser):
        given = asdict(given)
    with inside("input.user", "user"):
        return _read({"goal": given} if isinstance(given, str) else given)


def _read(given: object) -> SimulatedUser:
    fields = Fields(given, "it")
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
    if user.model:
        with inside("model"):
            parse_model(user.model)
    return user
