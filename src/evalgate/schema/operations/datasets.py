"""Operations on datasets, and on the eval sets that fan one through a flow."""

from evalgate.schema.operations.base import EXECUTE, READ, WRITE, Operation

_ALL = "/v1/datasets"
_ONE = "/v1/datasets/{id}"

# A dataset's `id` may also be its name.
OPERATIONS: dict[str, Operation] = {
    "create_dataset": Operation("POST", _ALL, "datasets", "datasets.CreateDataset", WRITE, 201),
    "list_datasets": Operation("GET", _ALL, "datasets", "base.Request", READ, array=True),
    "get_dataset": Operation("GET", _ONE, "datasets", "datasets.OneDataset", READ),
    "add_dataset_item": Operation(
        "POST", f"{_ONE}/items", "datasets", "datasets.AddItem", WRITE, 201
    ),
    # Replies {"datasetId", "added", "itemCount"}.
    "add_dataset_items": Operation(
        "POST", f"{_ONE}/items/bulk", "datasets", "datasets.AddItems", WRITE, 201
    ),
    "list_dataset_items": Operation(
        "GET", f"{_ONE}/items", "datasets", "datasets.ListItems", READ, array=True
    ),
    # An eval set is the vendor's, with "status" (running or finished), "finishedCount",
    # "statusCounts", and "categories" on a categorical score, whose "avg" is null.
    "run_dataset_eval": Operation(
        "POST", f"{_ONE}/eval", "eval_sets", "datasets.RunEval", EXECUTE, 201
    ),
    "list_eval_runs": Operation(
        "GET", f"{_ONE}/eval-runs", "eval_sets", "datasets.Listing", READ, array=True
    ),
    "get_eval_set": Operation(
        "GET", "/v1/eval-sets/{id}", "eval_sets", "datasets.OneEvalSet", READ
    ),
    # Replies {"base": set, "candidate": set, "scores": [{name, base, candidate, delta}]}.
    "compare_eval_sets": Operation(
        "GET", f"{_ONE}/compare", "eval_sets", "datasets.CompareEvalSets", READ
    ),
}
