"""The request to export a suite's cases."""

from evalgate.service.requests.suites import SuiteId


class ExportCases(SuiteId):
    all: bool | None = None
    archived: bool | None = None
