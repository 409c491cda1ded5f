"""Defines the MCP tools. A class's docstring and fields are what the agent reads."""

from abc import abstractmethod
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool
from pydantic.alias_generators import to_camel

from evalgate.client.backend import Backend, dataset_id_of
from evalgate.client.waiting import StillRunning, wait_for_eval_set, wait_for_run
from evalgate.schema.jsonvalue import Json, JsonObject

# Within the minute after which many clients give up on a call.
_WAIT = Field(30, ge=0, le=600, description="How long to wait for a server's workers. 0: no wait.")


class Call(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, populate_by_name=True, extra="forbid", allow_inf_nan=False
    )
    read_only: ClassVar[bool] = False
    runs_flows: ClassVar[bool] = False

    @abstractmethod
    async def perform(self, backend: Backend) -> Json: ...

    def request(self, **address: str) -> JsonObject:
        ours = {"run_id", "dataset_id", "wait_seconds"}
        return {to_camel(k): v for k, v in self if v is not None and k not in ours} | address


class _OnRun(Call):
    run_id: str = Field(description="A run's id, from list_runs.")


class _OnDataset(Call):
    dataset_id: str = Field(description="A dataset's id or name, from list_datasets.")


class ListRuns(Call):
    """Find runs, newest first. Pass a reply's nextCursor as cursor for the next page."""

    read_only = True
    workflow: str | None = Field(None, description="Only the runs of this flow.")
    app: str | None = Field(None, description="Only the runs of this app's flows.")
    status: Literal["queued", "running", "succeeded", "failed", "cancelled"] | None = Field(
        None, description="Only runs in this state."
    )
    score_name: str | None = Field(None, description="Only runs that have this score.")
    min_score: float | None = Field(None, description="The least value of scoreName.")
    max_score: float | None = Field(None, description="The greatest value of scoreName.")
    replay_of: str | None = Field(None, description="Only the forks of this run.")
    eval_set_id: str | None = Field(None, description="Only the runs of this eval set.")
    shadow: bool | None = Field(None, description="true: forks and evals. false: live runs.")
    since: str | None = Field(None, description="Only runs since this ISO 8601 time.")
    limit: int = Field(20, ge=1, description="Runs in a page.")
    cursor: str | None = Field(None, description="The last page's nextCursor.")

    async def perform(self, backend: Backend) -> Json:
        return await backend.call("list_runs", self.request())


class GetRun(_OnRun):
    """Read a run: its status, its input, and its result or error."""

    read_only = True

    async def perform(self, backend: Backend) -> Json:
        return await backend.call("get_flow_run", {"id": self.run_id})


class ListSteps(_OnRun):
    """Read a run's steps and tool calls in order, with outputs. A step with `ai` can be forked."""

    read_only = True

    async def perform(self, backend: Backend) -> Json:
        return {"steps": await backend.call("list_steps", {"id": self.run_id})}


class ListScores(_OnRun):
    """Read a run's scores: its own, its deferred scorers' and its annotations."""

    read_only = True

    async def perform(self, backend: Backend) -> Json:
        return {"scores": await backend.call("list_scores", {"id": self.run_id})}


class ScoreRun(_OnRun):
    """Grade a run, with value or stringValue. Each call adds a score and replaces none."""

    name: str = Field(description="What is measured, such as helpfulness.")
    value: bool | float | None = Field(None, description="A number, or true or false.")
    string_value: str | None = Field(None, description="A category, such as friendly.")
    data_type: Literal["numeric", "boolean", "categorical"] | None = Field(
        None, description="By default it follows the value."
    )
    source: Literal["human", "code", "llm-judge"] | None = Field(
        None, description="Who judged. Default: human. Give llm-judge for your own judgement."
    )
    comment: str | None = Field(None, description="The reason for the score.")
    step: str | None = Field(None, description="The step it is about, if not the whole run.")

    async def perform(self, backend: Backend) -> Json:
        return await backend.call("score_run", self.request(id=self.run_id))


class ForkCompare(_OnRun):
    """Re-run a finished run with another model, prompt or params on one AI step. Earlier steps
    are reused, a tool call that the base run made gets that run's result, and no webhook or event
    is delivered. Any other tool call fails the fork, unless realTools is true. Models, the flow's
    other code and its scorers really run. Gives the new run and, once it has ended, a comparison
    of both runs' steps and scores."""

    runs_flows = True
    step: str = Field(description="The AI step to change, from list_steps.")
    model: str | None = Field(None, description="Another model, as provider:name.")
    prompt: str | None = Field(None, description="Replaces the step's whole prompt.")
    params: dict[str, Any] | None = Field(None, description='Such as {"temperature": 0.2}.')
    real_tools: StrictBool | None = Field(
        None,
        description="Really run the tool calls that the base run did not make, with their side "
        "effects. Set it only if the user has said so.",
    )
    wait_seconds: float = _WAIT

    async def perform(self, backend: Backend) -> Json:
        fork: JsonObject = await backend.call("fork_run", self.request(id=self.run_id))
        try:
            fork = await wait_for_run(backend, fork["id"], self.wait_seconds)
        except StillRunning:
            return fork | {"comparison": None}
        both = await backend.call("compare_runs", {"id": self.run_id, "with": fork["id"]})
        return fork | {"comparison": {"steps": both["steps"], "scores": both["scores"]}}


class ListDatasets(Call):
    """List the datasets, with their ids and item counts."""

    read_only = True

    async def perform(self, backend: Backend) -> Json:
        return {"datasets": await backend.call("list_datasets", {})}


class CreateDataset(Call):
    """Create an empty dataset: a named collection of inputs to run a flow on."""

    name: str = Field(description="The dataset's name.")
    description: str | None = Field(None, description="What it is for.")

    async def perform(self, backend: Backend) -> Json:
        return await backend.call("create_dataset", self.request())


class AddDatasetItem(_OnDataset):
    """Add one test case to a dataset."""

    input: Any = Field(description="An object of the flow's variables, or a value for `input`.")
    expected: Any = Field(None, description="The right answer, any JSON: ctx.eval.expected.")
    metadata: Any = Field(None, description="Any JSON, kept with the item.")

    async def perform(self, backend: Backend) -> Json:
        request = self.request(id=await dataset_id_of(backend, self.dataset_id))
        return await backend.call("add_dataset_item", request | {"input": self.input})


class RunEval(_OnDataset):
    """Run a flow once for each item of a dataset. Its models, tools and other code really run,
    with their side effects: only its webhooks and events are held back. Gives runIds and the
    evalSet, with each score's average. While its status is running, ask list_eval_runs again
    later."""

    runs_flows = True
    workflow: str = Field(description="The flow's name.")
    app: str | None = Field(None, description="The flow's app, if two apps share the name.")
    label: str | None = Field(None, description="Names this set, such as baseline.")
    wait_seconds: float = _WAIT

    async def perform(self, backend: Backend) -> Json:
        request = self.request(id=await dataset_id_of(backend, self.dataset_id))
        started: JsonObject = await backend.call("run_dataset_eval", request)
        latest = await wait_for_eval_set(backend, started["evalSet"]["id"], self.wait_seconds)
        return started | {"evalSet": latest}


class ListEvalRuns(_OnDataset):
    """List a dataset's eval sets, newest first, with each score's average and count. With two or
    more, `comparison` holds each score's change between the two newest."""

    read_only = True

    async def perform(self, backend: Backend) -> Json:
        address = {"id": await dataset_id_of(backend, self.dataset_id)}
        sets = await backend.call("list_eval_runs", address)
        if len(sets) < 2:
            return {"evalSets": sets, "comparison": None}
        pair = {"base": sets[1]["id"], "candidate": sets[0]["id"]}
        compared = await backend.call("compare_eval_sets", address | pair)
        shown = {key: compared[key] for key in ("scores", "itemCounts") if key in compared}
        return {"evalSets": sets, "comparison": pair | shown}


TOOLS: dict[str, type[Call]] = {
    "list_runs": ListRuns,
    "get_run": GetRun,
    "list_steps": ListSteps,
    "list_scores": ListScores,
    "score_run": ScoreRun,
    "fork_compare": ForkCompare,
    "list_datasets": ListDatasets,
    "create_dataset": CreateDataset,
    "add_dataset_item": AddDatasetItem,
    "run_eval": RunEval,
    "list_eval_runs": ListEvalRuns,
}
