"""Datasets and their eval sets."""

from evalgate.service.operation import EXECUTE, READ, WRITE, Operation

# A dataset's `id` may also be its name.
OPERATIONS = {
    "create_dataset": Operation("POST", "/v1/datasets", "datasets", WRITE, 201),
    "list_datasets": Operation("GET", "/v1/datasets", "datasets", READ, array=True),
    "get_dataset": Operation("GET", "/v1/datasets/{id}", "datasets", READ),
    "add_dataset_item": Operation("POST", "/v1/datasets/{id}/items", "datasets", WRITE, 201),
    "add_dataset_items": Operation("POST", "/v1/datasets/{id}/items/bulk", "datasets", WRITE, 201),
    "list_dataset_items": Operation("GET", "/v1/datasets/{id}/items", "datasets", READ, array=True),
    "run_dataset_eval": Operation(
        "POST", "/v1/datasets/{id}/eval", "datasets", EXECUTE, 201, tag="eval_sets"
    ),
    "list_eval_runs": Operation(
        "GET", "/v1/datasets/{id}/eval-runs", "datasets", READ, array=True, tag="eval_sets"
    ),
    "get_eval_set": Operation("GET", "/v1/eval-sets/{id}", "datasets", READ, tag="eval_sets"),
    "compare_eval_sets": Operation(
        "GET", "/v1/datasets/{id}/compare", "datasets", READ, tag="eval_sets"
    ),
}
