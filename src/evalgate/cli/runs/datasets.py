"""`evalgate datasets`: datasets, by name or id, and their eval sets."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from evalgate.cli.arguments import read_json
from evalgate.cli.asking import BackendCommands, Output, ask, call
from evalgate.cli.options import Apps, FlowApp, NoWait, WaitLimit
from evalgate.cli.output import echo_error
from evalgate.cli.runs.commands import exit_code_of, final_status, run_with_flows
from evalgate.cli.runs.output import delta_table, item_changes, set_summary, set_with_averages
from evalgate.client.backend import Backend, dataset_id_of
from evalgate.client.cases import read_items
from evalgate.client.waiting import wait_for_eval_set
from evalgate.pipeline.settings import Settings
from evalgate.reports.terminal import table
from evalgate.schema.errors import ConfigError
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.secrets import mask_json
from evalgate.schema.text import one_line, plural, quote, shorten

commands = BackendCommands(help="Keep datasets, and run them through flows.")

_Dataset = Annotated[str, typer.Argument(metavar="DATASET", help="A dataset's name or id.")]
_SHOWN_ITEMS = 50
_PAGE = 200


@commands.command("list")
def list_datasets(settings: Settings) -> Output:
    """List the datasets."""
    found = call(settings, "list_datasets", {})
    rows = [
        (d["id"], d["name"], d["itemCount"], shorten(d.get("description") or "")) for d in found
    ]
    none = "There are no datasets yet. `evalgate datasets create NAME` makes one."
    return Output(found, table(("ID", "NAME", "ITEMS", "DESCRIPTION"), rows) if rows else none)


@commands.command()
def create(
    settings: Settings,
    name: Annotated[str, typer.Argument(help="The new dataset's name.")],
    description: Annotated[str | None, typer.Option(metavar="TEXT", help="What it is for.")] = None,
) -> Output:
    """Create an empty dataset."""
    saved = call(settings, "create_dataset", {"name": name, "description": description})
    return Output(saved, one_line(f"{saved['name']}: created as {saved['id']}"))


@commands.command()
def show(settings: Settings, dataset: _Dataset) -> Output:
    """Show a dataset and its items."""

    async def fetch(backend: Backend) -> Json:
        address = {"id": await dataset_id_of(backend, dataset)}
        items = await backend.call("list_dataset_items", address)
        return await backend.call("get_dataset", address) | {"items": items}

    saved = ask(settings, fetch)
    items = saved["items"]
    head = (saved["name"], saved["id"], plural(len(items), "item"), saved.get("description"))
    rows = [
        (item["id"], quote(item.get("input"), 80), quote(item.get("expected"), 60))
        for item in items[:_SHOWN_ITEMS]
    ]
    lines = [one_line("  ".join(filter(None, head)))]
    if rows:
        lines += ["", table(("ID", "INPUT", "EXPECTED"), rows)]
    if len(items) > len(rows):
        lines.append(f"… and {len(items) - len(rows):,} more; --json gives them all.")
    return Output(saved, "\n".join(lines))


@commands.command()
def add(
    settings: Settings,
    dataset: _Dataset,
    given: Annotated[str, typer.Option("--input", metavar="JSON", help="The flow's variables.")],
    expected: Annotated[str | None, typer.Option(metavar="TEXT", help="The right answer.")] = None,
    expected_json: Annotated[str | None, typer.Option(metavar="JSON", help="Or as JSON.")] = None,
    metadata: Annotated[str | None, typer.Option(metavar="JSON", help="Kept with it.")] = None,
) -> Output:
    """Add one item."""
    if expected is not None and expected_json is not None:
        raise ConfigError("give either --expected or --expected-json")
    item = {
        "input": read_json("--input", given),
        "expected": read_json("--expected-json", expected_json) if expected is None else expected,
        "metadata": read_json("--metadata", metadata),
    }
    saved = _on_dataset(settings, dataset, "add_dataset_item", item)
    return Output(saved, one_line(f"{dataset}: added {saved['id']}"))


@commands.command("import")
def import_items(
    settings: Settings,
    dataset: _Dataset,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="CSV, TSV, JSON, JSONL, YAML, XLSX or Parquet.")
    ],
) -> Output:
    """Add an item for each case in a file: all, or none."""
    items = read_items(file.absolute())
    done = _on_dataset(settings, dataset, "add_dataset_items", {"items": items})
    text = f"{dataset}: added {plural(done['added'], 'item')}, making {done['itemCount']:,}"
    return Output(done, one_line(text))


@commands.command()
def run(
    settings: Settings,
    dataset: _Dataset,
    flow: Annotated[str, typer.Option("--flow", "--workflow", metavar="NAME", help="The flow.")],
    label: Annotated[str | None, typer.Option(metavar="TEXT", help="Names this eval set.")] = None,
    flow_app: FlowApp = None,
    no_wait: NoWait = False,
    timeout: WaitLimit = None,
    apps: Apps = None,
) -> Output:
    """Run a flow on each item, and show each score's average. Its models and tools really run.

    Only the flow's `ctx.step.emit` events and `ctx.webhook.send` webhooks are held back.
    """
    request = mask_json({"workflow": flow, "app": flow_app, "label": label})
    failures: dict[str, str] = {}

    async def start(backend: Backend) -> JsonObject:
        address = {"id": await dataset_id_of(backend, dataset)}
        started: JsonObject = await backend.call("run_dataset_eval", request | address)
        if no_wait:
            return started
        set_id = started["evalSet"]["id"]
        if started["evalSet"]["status"] == "running":
            echo_error(f"Queued as {one_line(set_id)}; waiting for it to finish")
        ended = await wait_for_eval_set(backend, set_id, timeout)
        if ended["statusCounts"]["failed"]:
            failures.update(await _failures(backend, set_id))
        return started | {"evalSet": ended}

    done = run_with_flows(settings, apps, start)
    eval_set = done["evalSet"]
    text = set_with_averages(eval_set)
    if failures:
        listing = f"evalgate runs list --eval-set {one_line(eval_set['id'])} --status failed"
        text += f"\n\nThe runs that failed: {listing}"
        text += "".join(f"\n  {one_line(shorten(reason, 600))}" for reason in failures.values())
    others = [status for status, n in eval_set["statusCounts"].items() if n]
    return Output(done, text, 0 if no_wait else exit_code_of([*failures, *others]))


@commands.command()
def sets(settings: Settings, dataset: _Dataset) -> Output:
    """List a dataset's eval sets, newest first, with each score's average."""
    found = _on_dataset(settings, dataset, "list_eval_runs", {})
    none = "It has no eval sets yet. `evalgate datasets run` makes one."
    return Output(found, "\n\n".join(map(set_with_averages, found)) or none)


@commands.command()
def compare(
    settings: Settings,
    dataset: _Dataset,
    base: Annotated[
        str | None, typer.Option(metavar="SET", help="An eval set: its id or label.")
    ] = None,
    candidate: Annotated[str | None, typer.Option(metavar="SET", help="A later one.")] = None,
    score: Annotated[
        str | None, typer.Option(metavar="NAME", help="Compare the items by this score alone.")
    ] = None,
    change: Annotated[
        Literal["worse", "undecided", "changed", "better", "unpaired", "same"] | None,
        typer.Option(help="List only these items. Default: all but the same."),
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Default: 50 items.")
    ] = None,
    offset: Annotated[int | None, typer.Option(min=0, metavar="N", help="Items to skip.")] = None,
) -> Output:
    """Compare two eval sets, by default the newest two: each score, and the items that changed."""
    pair = {"base": base, "candidate": candidate}
    listing = {"score": score, "change": change, "limit": limit, "offset": offset}
    both = _on_dataset(settings, dataset, "compare_eval_sets", {**pair, **listing})
    sides = [f"{side:11}{set_summary(both[side])}" for side in pair]
    items = ["", item_changes(both, offset or 0)] if "items" in both else []
    return Output(both, "\n".join([*sides, "", delta_table(both["scores"]), *items]))


async def _failures(backend: Backend, set_id: str) -> dict[str, str]:
    """Collect each way in which an eval set's runs failed, with one run's message."""
    request: JsonObject = {"evalSetId": set_id, "status": "failed", "limit": _PAGE}
    found: dict[str, str] = {}
    while True:
        page = await backend.call("list_runs", request)
        found |= {final_status(run): run["error"]["message"] for run in page["runs"]}
        if not page["nextCursor"]:
            return found
        request["cursor"] = page["nextCursor"]


def _on_dataset(settings: Settings, dataset: str, operation: str, request: JsonObject) -> Json:
    async def perform(backend: Backend) -> Json:
        address = {"id": await dataset_id_of(backend, dataset)}
        return await backend.call(operation, mask_json(request) | address)

    return ask(settings, perform)
