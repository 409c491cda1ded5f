"""`client.datasets`: datasets, by id."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from evalgate.client.cases import read_items
from evalgate.client.waiting import wait_for_eval_set
from evalgate.schema.jsonvalue import Json, strict_json
from evalgate.schema.secrets import mask_json
from evalgate.sdk.connection import Connection, Reply, given


class Datasets:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def create(self, name: str, description: str | None = None) -> Reply:
        request = given(name=name, description=description)
        return self._connection.call("create_dataset", mask_json(request))

    def list(self) -> Sequence[Reply]:
        return self._connection.call_for_list("list_datasets", {})

    def get(self, dataset_id: str) -> Reply:
        return self._connection.call("get_dataset", {"id": dataset_id})

    def add_item(
        self, dataset_id: str, input: Json, expected: Json = None, metadata: Json = None
    ) -> Reply:
        item = {"input": None} | given(input=input, expected=expected, metadata=metadata)
        return self._connection.call("add_dataset_item", mask_json(item) | {"id": dataset_id})

    def add_items(
        self, dataset_id: str, items: Iterable[Mapping[str, Any]] | str | os.PathLike[str]
    ) -> Reply:
        """Adds dicts with `input`, `expected` and `metadata`, or a case file: all, or none."""
        if isinstance(items, str | os.PathLike):
            items = read_items(Path(items))
        wires = [strict_json(item, f"items[{index}]") for index, item in enumerate(items)]
        request = {"id": dataset_id, "items": mask_json(wires)}
        return self._connection.call("add_dataset_items", request)

    def items(self, dataset_id: str) -> Sequence[Reply]:
        return self._connection.call_for_list("list_dataset_items", {"id": dataset_id})

    def run_eval(
        self,
        dataset_id: str,
        workflow: str,
        *,
        app: str | None = None,
        label: str | None = None,
        wait: bool = False,
    ) -> Reply:
        """Starts one shadow run for each item. Gives the `eval_set` and the `run_ids`."""
        request = given(id=dataset_id, workflow=workflow, app=app, label=mask_json(label))
        started = self._connection.call("run_dataset_eval", request)
        if wait:
            started["evalSet"] = self._connection.run(
                lambda backend: wait_for_eval_set(backend, started.eval_set.id, None)
            )
        return started

    def eval_runs(self, dataset_id: str) -> Sequence[Reply]:
        """List the eval sets, newest first, with each score's average and count."""
        return self._connection.call_for_list("list_eval_runs", {"id": dataset_id})

    def eval_set(self, eval_set_id: str) -> Reply:
        return self._connection.call("get_eval_set", {"id": eval_set_id})

    def compare(
        self, dataset_id: str, *, base: str | None = None, candidate: str | None = None
    ) -> Reply:
        """Give each score's change between two eval sets, by default the newest two."""
        request = given(id=dataset_id, base=base, candidate=candidate)
        return self._connection.call("compare_eval_sets", request)
