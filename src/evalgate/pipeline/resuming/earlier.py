"""Finds the invocation that `--resume` carries on, and refuses one whose project has changed."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NoReturn

from evalgate.pipeline.resuming import terms
from evalgate.pipeline.resuming.journal import Journal, journals_in
from evalgate.pipeline.selection import Selection
from evalgate.pipeline.settings import Settings, folders
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import ConfigError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.paths import relative_path
from evalgate.schema.text import one_line, shorten

VIRTUAL = "--resume has nothing to keep with --virtual: a virtual run stores no results."
START_AGAIN = "run without --resume to start again"
_MAX_LISTED = 10


@dataclass
class Earlier:
    """An unfinished invocation, whose journal this process has locked."""

    journal: Journal
    header: JsonObject
    root: Path
    # The ids of its stored suite runs.
    suite_runs: list[str]

    def selection(self, typed: Selection) -> Selection:
        """The filters that were typed now, and the earlier ones for the rest."""
        now = terms.saved_selection(typed)
        taken = {key: value for key, value in self.header["selection"].items() if key not in now}
        if "filters" in taken:
            taken["typed_in"] = self.root / self.header["typedIn"]
        if self.header["failures"]:
            taken["failures"] = {
                k: frozenset(names) for k, names in self.header["failures"].items()
            }
        return dataclasses.replace(typed, **taken)

    def flags(self, typed: Mapping[str, Any]) -> dict[str, Any]:
        """The flags that were typed now, and the earlier ones for the rest."""
        flags = terms.restored_flags(self.header["flags"], self.root)
        return flags | {name: value for name, value in typed.items() if value not in (None, [], ())}

    def refuse(self, changes: Iterable[str]) -> None:
        """Raise ConfigError if there is any change."""
        if not (listed := [*changes]):
            return
        lines = [f"  {one_line(shorten(change, 400))}" for change in listed[:_MAX_LISTED]]
        if rest := listed[_MAX_LISTED:]:
            lines.append(f"  and {len(rest):,} more")
        self.give_up(
            "this has changed since it began:\n"
            + "\n".join(lines)
            + f"\nUndo that, or {START_AGAIN}."
        )

    def give_up(self, reason: str) -> NoReturn:
        names = one_line(shorten(", ".join(self.header["suites"])))
        raise ConfigError(f"The run of {names} cannot be resumed: {reason}")

    def check(self, settings: Settings, outputs: list[str]) -> list[str]:
        """Refuse changed settings and files. Returns the files that the earlier run made."""
        from evalgate.pipeline.resuming.files import changes

        notes = self.journal.notes
        if settings.virtual:
            raise ConfigError(VIRTUAL)
        if notes["unstored_miss"]:
            self.give_up(
                f"the suite {shorten(notes['unstored_miss'][0])!r} had a miss that was not stored, "
                f"since it is virtual or the store failed. Instead, {START_AGAIN}."
            )
        if not notes["listing"] or not notes["process"]:
            self.give_up(f"it was stopped before any case ran. Instead, {START_AGAIN}.")
        self.refuse(terms.setting_changes(self.header["fixed"], terms.fixed_settings(settings)))
        stopped = notes["process"][-1] in notes["stopped"]
        ran_until = -math.inf if stopped else self.journal.alive_until
        changed, made = changes(self.root, notes, self.header["since"], ran_until, outputs)
        self.refuse(
            f"{relative_path(self.root / path)} was {change}" for path, change in changed.items()
        )
        return made


def find_earlier(cwd: Path | None, selection: Selection, flags: Mapping[str, Any]) -> Earlier:
    """Lock the newest unfinished invocation: of those with the typed filters, if there are any."""
    if flags.get("virtual"):
        raise ConfigError(VIRTUAL)
    folder, root = folders(cwd)[0], selection.project_root(cwd)
    everywhere, typed = journals_in(root), terms.saved_selection(selection)
    here = [each for each in everywhere if each[1]["folder"] == relative_path(folder, root)]
    alike = [each for each in here if _has_filters(each[1], typed)]
    for path, header in alike or here:
        try:
            journal = Journal.take_over(path)
        except FileNotFoundError:  # It finished meanwhile.
            continue
        except BlockingIOError:
            raise ConfigError(
                "The last unfinished run is still going, in another process. Wait for it, or stop "
                "it and then resume."
            ) from None
        except OSError as error:
            raise ConfigError(
                f"--resume cannot write to {path}: {error.strerror}. Fix that, or {START_AGAIN}."
            ) from None
        return Earlier(journal, header, root, [id_ for _, id_ in journal.notes["suite_run"]])
    others = [relative_path(root / h["folder"]) for _, h in everywhere]
    if others and not here:
        raise ConfigError(f"There is nothing to resume in this folder. Add --cwd {others[0]}.")
    raise ConfigError(
        "There is nothing to resume: no run here is interrupted, killed or undecided. One that is "
        "virtual, or whose target a server ran, is never resumed. Run without --resume, or name "
        "the nested project whose run it was."
    )


def _has_filters(header: JsonObject, typed: JsonObject) -> bool:
    return all(header["selection"].get(name) == value for name, value in typed.items())
