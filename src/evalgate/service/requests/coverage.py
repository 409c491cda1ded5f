"""The request for a suite's coverage."""

from evalgate.service.requests.base import Id, Request


class GetCoverage(Request):
    id: Id
    cached: bool | None = None
    judge_model: Id | None = None
