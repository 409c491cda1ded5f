"""Runtype's and Duraton's reply shapes, as views of the record."""

from evalgate.service.operation import READ, Operation

OPERATIONS = {
    "list_batches": Operation("GET", "/v1/eval/batches", "runtype", READ, tag="run_results"),
    "get_results": Operation("GET", "/v1/eval/{id}/results", "runtype", READ, tag="run_results"),
}
