"""Reads a case from the form. What was not touched stays, even if no field can hold it exactly."""

from dataclasses import dataclass, replace

from evalgate.definitions.turns import flat_graders
from evalgate.graders.judging.judge import judges
from evalgate.graders.output import contains, matches_expected
from evalgate.schema.jsonvalue import Json, JsonObject, json_equal
from evalgate.schema.refusals import Invalid
from evalgate.schema.text import quote
from evalgate.server.dashboard.case_form import filling, picker
from evalgate.server.dashboard.case_form.values import (
    Fields,
    from_text,
    parts_of,
    result_from_text,
    rows_of,
)

_EXPECTED_LABELS = {
    "text": "Expected answer",
    "anyOf": "Other right answers",
    "facts": "Facts",
    "json": "Expected JSON",
}
_GRADER_KEYS = {"graders", "extraGraders"}


@dataclass
class Reading:
    """The fields as typed, beside the case that they were filled from."""

    case: JsonObject
    suite: JsonObject
    guide: JsonObject
    typed: Fields
    # The fields as they were filled.
    shown: Fields

    def whole(self) -> JsonObject:
        """Read the case as `add_cases` takes it."""
        expected, own = self.grading()
        typed, inherits = self.typed, bool(self.typed.get("shared"))
        return {
            "name": self._kept("name", typed.get("name", "").strip()),
            "tags": self._kept("tags", parts_of(typed.get("tags", ""), ",")),
            "knownFailure": self._kept("knownFailure", self._text("knownFailure")),
            "notes": self._kept("notes", self._text("notes")),
            "input": self._input(),
            "expected": expected,
            "extraGraders" if inherits else "graders": own,
        }

    def edits(self) -> JsonObject:
        """Read only what differs from the case, and refuse what nothing would check."""
        now, before = self.whole(), replace(self, typed=self.shown).whole()
        edits = {
            key: value
            for key, value in now.items()
            if key not in before or not json_equal(value, before[key])
        }
        if "input" in edits:
            self.refuse_blank(now)
        if edits.keys() & {"expected", "input", *_GRADER_KEYS}:
            parts, old = now["expected"] or {}, before["expected"] or {}
            is_new = any(value != old.get(part) for part, value in parts.items())
            self.refuse_unchecked(now, is_expected_new=is_new)
        return edits

    def refuse_blank(self, case: JsonObject) -> None:
        """Refuse a case with no input for a target that needs some: it would error the gate."""
        if self.guide["needsInput"] and not case["input"].keys() - {"toolMocks"}:
            raise Invalid("The case has no input, so it could not run. Fill in the part Input.")

    def refuse_unchecked(self, case: JsonObject, *, is_expected_new: bool = True) -> None:
        graders = self._in_force(case.get("extraGraders") or case.get("graders", []))
        every = flat_graders({"expect": graders, "input": case["input"]})
        if not every:
            raise Invalid("Nothing would check this case. Give it an expected answer or a grader.")
        if all(each.get("severity") == "soft" for each in every) and not self.suite["thresholds"]:
            raise Invalid(
                "This case could never fail: each of its graders only warns. Give it an expected "
                "answer, or a grader that must pass."
            )
        if is_expected_new and case["expected"] and not picker.may_read_expected(graders):
            raise Invalid("No grader reads the expected answer. Choose how it is compared.")

    def grading(self) -> tuple[JsonObject | None, list[JsonObject]]:
        """Read the expected value and the case's own graders, with the one that compares them."""
        expected, own = dict(self.case.get("expected") or {}), self._graders_of("")
        for part, kind in filling.EXPECTED_KINDS.items():
            if not self._is_untouched(key := f"expected_{part}"):
                typed_as = "jsonl" if self.typed.get(f"{key}.type") else kind
                text = self.typed.get(key, "")
                expected[part] = from_text(text, typed_as, _EXPECTED_LABELS[part])
        expected = {part: value for part, value in expected.items() if value is not None}
        how, comparer = self.typed.get("compare"), None
        if how == "contains" and "text" in expected:
            comparer = contains(expected["text"].strip()).wire
            if not picker.may_read_expected(self._in_force(own)):
                del expected["text"]
        elif how == "judge" and expected:
            usual = self.guide["comparer"] or {}
            comparer = judges.matches_expected(model=usual.get("model")).wire
        elif how == "exact" and expected:
            comparer = matches_expected().wire
        if comparer and comparer not in self._in_force(own):
            own.append(comparer)
        return expected or None, own

    def turn_graders(self) -> dict[str, list[JsonObject]]:
        """Read the graders that are on a turn, by that turn's row."""
        turns = {row.get("turn", "") for row in rows_of(self.typed, "grader").values()}
        return {turn: wires for turn in turns if turn and (wires := self._graders_of(turn))}

    def _in_force(self, own: list[JsonObject]) -> list[JsonObject]:
        return [*self.suite["graders"], *own] if self.typed.get("shared") else own

    def _is_untouched(self, *keys: str) -> bool:
        return all(key in self.shown and self.typed.get(key) == self.shown[key] for key in keys)

    def _kept(self, key: str, typed: Json) -> Json:
        return self.case[key] if key in self.case and self._is_untouched(key) else typed

    def _text(self, key: str) -> Json:
        return from_text(self.typed.get(key, ""), "text", key)

    def _graders_of(self, turn: str) -> list[JsonObject]:
        saved = filling.graders_by_turn(self.case, self.suite)
        wires = (
            saved[int(at)][1]
            if self._is_untouched(*(f"grader.{at}.{p}" for p in ("kind", "value", "severity")))
            else picker.wire_of(row)
            for at, row in rows_of(self.typed, "grader").items()
            if row.get("turn", "") == turn
        )
        return [wire for wire in wires if wire]

    def _input(self) -> JsonObject:
        listed, rest = filling.split_input(self.case.get("input", {}))
        if not self._is_untouched("rest"):
            rest = from_text(self.typed.get("rest", ""), "json", "The other input") or {}
        if not isinstance(rest, dict):
            raise Invalid('The other input must be a JSON object, such as {"toolMocks": []}.')
        if isinstance(rest.get("checkpoint"), dict) and self.typed.get("mode"):
            rest["checkpoint"] = rest["checkpoint"] | {"mode": self.typed["mode"]}
        parts: JsonObject = {
            "variables": self._variables(listed.get("variables", {})),
            "messages": self._messages(listed.get("messages", [])),
            "turns": self._turns(listed.get("turns", [])),
            "toolMocks": self._mocks(listed.get("toolMocks", [])),
        }
        if "toolMocks" in listed and not parts["toolMocks"]:
            # Without the key it would stop being a replay, and run the real tools.
            rest.setdefault("toolMocks", [])
        elif parts["toolMocks"] and rest.get("toolMocks") == []:
            del rest["toolMocks"]
        if isinstance(rest.get("variables"), dict):
            parts["variables"] = rest.pop("variables") | parts["variables"]
        for key in rest.keys() & {key for key, part in parts.items() if part}:
            raise Invalid(f"The other input has {key}, and so has the form. Remove one of them.")
        return {key: part for key, part in parts.items() if part} | rest

    def _variables(self, saved: JsonObject) -> JsonObject:
        known = [*saved, *(each["name"] for each in self.guide["variables"])]
        names = {filling.variable_row(name): name for name in known}
        variables = {}
        for at, row in rows_of(self.typed, "var").items():
            name, text = names.get(at, row.get("name", "")), row.get("value", "")
            if name in saved and self._is_untouched(f"var.{at}.value"):
                variables[name] = saved[name]
            elif text.strip():
                variables[name] = from_text(text, row.get("type", "text"), quote(name, 80))
        name, value = self.typed.get("new_name", "").strip(), self._text("new_value")
        if bool(name) != (value is not None):
            raise Invalid("Another variable needs both a name and a value.")
        if name in variables:
            raise Invalid(f"The variable {quote(name, 80)} is given twice. Remove one.")
        return variables | ({name: value} if name else {})

    def _messages(self, saved: list[JsonObject]) -> list[JsonObject]:
        return [
            saved[int(at)]
            if self._is_untouched(f"said.{at}.role", f"said.{at}.text")
            else {"role": row.get("role", "user"), "content": row["text"]}
            for at, row in rows_of(self.typed, "said").items()
            if row.get("text", "").strip()
        ]

    def _mocks(self, saved: list[JsonObject]) -> list[JsonObject]:
        mocks = []
        for number, (at, row) in enumerate(rows_of(self.typed, "mock").items(), 1):
            mock = dict(saved[int(at)]) if f"mock.{at}.tool" in self.shown else {}
            name, result = row.get("tool", "").strip(), row.get("output", "")
            if not name and result.strip():
                raise Invalid(f"Tool result {number} needs the tool's name. Type it, or remove it.")
            if not self._is_untouched(f"mock.{at}.tool"):
                mock["toolName"] = name
            if not self._is_untouched(f"mock.{at}.output"):
                mock.pop("truncated", None)
                mock["output"] = result_from_text(result)
            if not self._is_untouched(f"mock.{at}.fails"):
                mock.pop("isError", None)
                mock |= {"isError": True} if row.get("fails") else {}
            if name:
                mocks.append(mock)
        return mocks

    def _turns(self, saved: list[Json]) -> list[Json]:
        turns: list[Json] = []
        for number, (at, row) in enumerate(rows_of(self.typed, "turn").items(), 1):
            before = filling.as_turn(saved[int(at)]) if f"turn.{at}.message" in self.shown else {}
            is_same = self._is_untouched(f"turn.{at}.message")
            message = before["message"] if is_same else row.get("message", "")
            expected, graders = before.get("expected", {}), self._graders_of(at)
            if not self._is_untouched(f"turn.{at}.expected"):
                expected = {part: value for part, value in expected.items() if part != "text"}
                if text := self._text(f"turn.{at}.expected"):
                    expected["text"] = text
                    if not picker.may_read_expected(graders):
                        graders.append(matches_expected().wire)
            more = {k: v for k, v in (("expect", graders), ("expected", expected)) if v}
            if message.strip():
                turns.append({"message": message} | more if more else message)
            elif more:
                raise Invalid(f"Turn {number} needs what the user says. Type it, or remove it.")
        return turns
