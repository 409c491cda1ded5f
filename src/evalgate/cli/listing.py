"""`evalgate list`: what a run would cover."""

from pathlib import Path

from evalgate.cli.options import Apps, Cwd, ExcludeTags, Filters, Keyword, Tags
from evalgate.cli.output import echo
from evalgate.cli.workspace import load_workspace
from evalgate.pipeline.selection import Selection
from evalgate.schema.text import one_line, plural


def list_suites(
    filters: Filters = None,
    cwd: Cwd = None,
    apps: Apps = None,
    keyword: Keyword = None,
    tags: Tags = None,
    exclude_tags: ExcludeTags = None,
) -> None:
    """List the suites and their cases, without running any."""
    selection = Selection(filters or (), keyword, tags or (), exclude_tags or (), Path.cwd())
    selection, settings = selection.load_settings(cwd, apps=apps)
    chosen = selection.suites(load_workspace(settings))
    selection.require_matches([found.suite.entries for found in chosen])
    for found in chosen:
        if entries := selection.cases(found.suite.entries):
            lines = [f"{one_line(found.suite.name)}  {found.file}  {plural(len(entries), 'case')}"]
            for entry in entries:
                tagged = f"  [{', '.join(entry.case.tags)}]" if entry.case.tags else ""
                lines.append(f"  {one_line(entry.case.name + tagged)}")
            echo("\n".join(lines))
