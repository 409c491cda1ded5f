"""Requests on saved flows and agents."""

from typing import Literal, Self

from pydantic import model_validator

from evalgate.service.requests.base import Id, Request
from evalgate.service.requests.suites import Ensure, Prose
from evalgate.service.saved import invalid


class Provenance(Request):
    label: Prose | None = None
    notes: Prose | None = None


class Deploy(Request):
    alias: Literal["live"]


class EnsureFlow(Ensure):
    """What is ensured is live at once and has no other writer, whatever the last two say."""

    expected_remote_hash: Id | None = None
    version: Provenance | None = None
    on_conflict: Literal["error", "overwrite"] | None = None
    release: Literal["none", "publish"] | None = None


class EnsureAgent(EnsureFlow):
    deploy: Deploy | None = None

    @model_validator(mode="after")
    def _released_one_way(self) -> Self:
        if self.deploy and self.release:
            raise invalid("deploy", "send either release or deploy, not both")
        return self


class ListTargets(Request):
    pass
