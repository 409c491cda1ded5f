"""Holds a case's form between requests, and does what its buttons ask short of saving."""

from dataclasses import dataclass, field
from itertools import groupby
from typing import Self

from starlette.responses import Response

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Conflict, Invalid, LimitReached, Refusal
from evalgate.server.dashboard.case_form import filling, merging, picker
from evalgate.server.dashboard.case_form.reading import Reading
from evalgate.server.dashboard.case_form.values import Fields, rows_of
from evalgate.server.dashboard.routing import Visit

# The refusals after which the form is shown again, with all that was typed.
CORRECTABLE = (Invalid, Conflict, LimitReached)
_NOT_OF_THE_CASE = ("do", "version", "seen")
_FOLDED = (
    *("expected_anyOf", "expected_facts", "expected_json"),
    *("knownFailure", "notes", "new_name", "new_value"),
)


@dataclass
class Editor:
    visit: Visit
    suite: JsonObject
    guide: JsonObject
    # What the form was filled from. A new case is empty.
    case: JsonObject
    # The fields as the case fills them, and as they are now.
    saved: Fields
    fields: Fields
    # What a button asked for, if it was not to save: "try", "add:turn" or "remove:turn.0".
    command: str = ""
    tried: JsonObject | None = None
    # After a conflict: what was saved meanwhile in fields that were typed in here too.
    clashes: dict[str, str] = field(default_factory=dict)

    @classmethod
    async def open(cls, visit: Visit, suite: JsonObject, case: JsonObject) -> Self:
        """Take up the form that was posted, or fill a fresh one from the case."""
        guide = await visit.call("get_case_guide", id=suite["id"])
        saved = filling.fields_of(case, suite, guide)
        if "name" in visit.form:
            fields = {k: text for k, text in visit.form.items() if k not in _NOT_OF_THE_CASE}
        else:
            fields = filling.with_first_rows(dict(saved), guide, is_new=not case)
        return cls(visit, suite, guide, case, saved, fields, visit.form.get("do", ""))

    @property
    def reading(self) -> Reading:
        return Reading(self.case, self.suite, self.guide, self.fields, self.saved)

    @property
    def can_try(self) -> bool:
        return not self.suite["external"] and self.visit.can("try_case")

    @property
    def seen(self) -> str:
        return merging.fingerprints(self.saved)

    @property
    def suite_graders(self) -> list[tuple[str, str, bool]]:
        return self.in_words(self.suite["graders"])

    @staticmethod
    def in_words(wires: list[JsonObject]) -> list[tuple[str, str, bool]]:
        """Give each grader's phrase and value, and whether it only warns."""
        return [(*picker.in_words(wire), wire.get("severity") == "soft") for wire in wires]

    @property
    def is_in_repository(self) -> bool:
        """Whether the gate runs the repository's version of the case, whatever is saved here."""
        is_saved = "id" in self.case and self.suite["managedInCode"]
        return bool(is_saved) and self.case["name"] not in self.guide["addedCases"]

    @property
    def choices(self) -> dict[str, list[tuple[str, picker.Choice]]]:
        groups = groupby(picker.CHOICES.items(), lambda each: each[1].group)
        return {group: list(members) for group, members in groups}

    @property
    def has_more(self) -> bool:
        """Whether a field that is usually folded away holds something to look at."""
        opened_with = self.saved["rest"]
        return any(map(self.fields.get, _FOLDED)) or self.fields.get("rest", "") != opened_with

    def rows(self, section: str) -> dict[str, Fields]:
        return rows_of(self.fields, section)

    def change_rows(self) -> None:
        verb, _, subject = self.command.partition(":")
        if verb == "add":
            self.fields = filling.with_row(self.fields, subject)
        elif verb == "remove":
            self.fields = filling.without_row(self.fields, subject)

    async def obey(self) -> None:
        """Add or remove a row, or try the case."""
        self.change_rows()
        if self.command == "try":
            case = self.reading.whole()
            self.reading.refuse_blank(case)
            self.reading.refuse_unchecked(case, is_expected_new=False)
            await self.try_case(case | {"name": case["name"] or "unsaved case"})

    async def try_case(self, case: JsonObject) -> None:
        self.tried = await self.visit.call("try_case", id=self.suite["id"], case=case)

    def merge(self) -> None:
        """Take in what was saved since the form was opened, keeping all that was typed."""
        seen = self.visit.form.get("seen", "")
        self.fields, self.clashes = merging.merged(self.fields, seen, self.saved)

    def render(
        self, template: str, section: str, refusal: Refusal | None = None, /, **values: object
    ) -> Response:
        return self.visit.render(
            template, section, refusal, editor=self, suite=self.suite, **values
        )
