"""The request for a page of a suite's trend, or of its grid of cases."""

from evalgate.service.requests.base import Id, Limit, Offset, Request


class PageOfSuite(Request):
    id: Id
    limit: Limit | None = None
    offset: Offset | None = None
