"""`client.runs`, `workflows`, `events` and `datasets`: start, read and score runs of flows."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from evalgate.client.cases import read_items
from evalgate.client.waiting import wait_for_eval_set, wait_for_run
from evalgate.schema.jsonvalue import Json, strict_json
from evalgate.schema.secrets import mask_json
from evalgate.sdk.connection import Reply, Resource, given


class Runs(Resource):
    def list(
        self,
        *,
        workflow: str | None = None,
        app: str | None = None,
        status: str | None = None,
        verdict: str | None = None,
        kind: str | None = None,
        run_type: str | None = None,
        event_id: str | None = None,
        session: str | None = None,
        replay_of: str | None = None,
        eval_set_id: str | None = None,
        suite_run_id: str | None = None,
        shadow: bool | None = None,
        score_name: str | None = None,
        min_score: float | None = None,
        max_score: float | None = None,
        since: datetime | str | None = None,
        q: str | None = None,
        deep: bool | None = None,
        sort: Literal["started", "workflow", "status", "app", "duration"] | None = None,
        dir: Literal["asc", "desc"] | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Reply:
        """List one page of `runs`, newest first, with the next page's `next_cursor` or None."""
        request = given(
            workflow=workflow,
            app=app,
            status=status,
            verdict=verdict,
            kind=kind,
            run_type=run_type,
            event_id=event_id,
            session=session,
            replay_of=replay_of,
            eval_set_id=eval_set_id,
            suite_run_id=suite_run_id,
            shadow=shadow,
            score_name=score_name,
            min_score=min_score,
            max_score=max_score,
            since=since.isoformat() if isinstance(since, datetime) else since,
            q=q,
            deep=deep,
            sort=sort,
            dir=dir,
            limit=limit,
            cursor=cursor,
        )
        return self._connection.call("list_runs", request)

    def list_all(self, **filters: Any) -> Iterator[Reply]:
        """Yield the runs of every page. Takes the arguments of `list`."""
        while True:
            page = self.list(**filters)
            yield from page.runs
            if not page.next_cursor:
                return
            filters["cursor"] = page.next_cursor

    def get(self, run_id: str) -> Reply:
        return self._connection.call("get_flow_run", {"id": run_id})

    def wait(
        self,
        run_id: str,
        *,
        until: Collection[str] = (),
        timeout_s: float | None = 30,
        interval_s: float = 0.15,
    ) -> Reply:
        """Wait until the run has ended or has a status in `until`, or raise TimeoutError."""
        return self._connection.run(
            lambda backend: wait_for_run(backend, run_id, timeout_s, until, interval_s)
        )

    def steps(self, run_id: str) -> Sequence[Reply]:
        return self._connection.call_for_list("list_steps", {"id": run_id})

    def scores(self, run_id: str) -> Sequence[Reply]:
        return self._connection.call_for_list("list_scores", {"id": run_id})

    def score(
        self,
        run_id: str,
        name: str,
        value: float | None = None,
        *,
        string_value: str | None = None,
        data_type: Literal["numeric", "boolean", "categorical"] | None = None,
        source: Literal["human", "code", "llm-judge"] | None = None,
        comment: str | None = None,
        step: str | None = None,
    ) -> Reply:
        """Adds a score, by default a human's. It replaces none of the same name."""
        score = given(
            name=name,
            value=value,
            string_value=string_value,
            data_type=data_type,
            source=source,
            comment=comment,
            step=step,
        )
        return self._connection.call("score_run", mask_json(score) | {"id": run_id})

    def delete_score(self, run_id: str, score_id: str) -> Reply:
        """Remove an annotation, and return it."""
        return self._connection.call("delete_score", {"id": run_id, "scoreId": score_id})

    def fork(
        self,
        run_id: str,
        step: str,
        *,
        model: str | None = None,
        prompt: str | None = None,
        params: Mapping[str, Any] | None = None,
        real_tools: bool = False,
    ) -> Reply:
        """Starts a shadow run that reuses the steps before the AI step that it changes.

        A `@tool` call that the base made gets the base's result. Any other fails the fork, or
        with `real_tools` really runs. Models and the flow's other code always really run.
        """
        change = given(step=step, model=model, prompt=prompt, params=params, real_tools=real_tools)
        return self._connection.call("fork_run", mask_json(change) | {"id": run_id})

    def cancel(self, run_id: str) -> Reply:
        return self._connection.call("cancel_run", {"id": run_id})

    def compare(self, base_id: str, candidate_id: str) -> Reply:
        """Align two runs' `steps` and `scores` by name."""
        return self._connection.call("compare_runs", {"id": base_id, "with": candidate_id})


class Workflows(Resource):
    def trigger(
        self,
        app: str,
        name: str,
        input: Json = None,
        *,
        event_name: str | None = None,
        dedupe_id: str | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> Reply:
        """Starts a flow, and gives the `run_id`. A flow that names no app is in "default"."""
        request = given(
            app=app, name=name, input=input, event_name=event_name, dedupe_id=dedupe_id, tags=tags
        )
        return self._connection.call("trigger_workflow", mask_json(request))


class Events(Resource):
    def send(
        self,
        name: str,
        data: Json = None,
        *,
        app: str | None = None,
        target_app: str | None = None,
        session: str | None = None,
        dedupe_id: str | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> Reply:
        """Starts each flow whose trigger matches. They are under `triggered`."""
        request = given(
            name=name,
            data=data,
            app=app,
            target_app=target_app,
            session=session,
            dedupe_id=dedupe_id,
            tags=tags,
        )
        return self._connection.call("send_event", mask_json(request))


class Datasets(Resource):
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
        """Starts one shadow run for each item. Gives the `eval_set` and the `run_ids`.

        Only the flow's events and webhooks are held back: its models and tools really run.
        """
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
        self,
        dataset_id: str,
        *,
        base: str | None = None,
        candidate: str | None = None,
        score: str | None = None,
        change: str | None = None,
        limit: int | None = None,
        offset: int | None = None,
    ) -> Reply:
        """Compare the `scores` and `items` of two eval sets, by default the newest two."""
        request = given(id=dataset_id, base=base, candidate=candidate)
        request |= given(score=score, change=change, limit=limit, offset=offset)
        return self._connection.call("compare_eval_sets", request)
