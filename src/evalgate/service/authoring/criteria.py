"""Proposes focused judges for a criterion. Nothing is stored."""

from typing_extensions import TypedDict

from evalgate.graders.judging.decompose import decompose
from evalgate.graders.judging.routing import default_judges
from evalgate.schema.errors import DefinitionError, EvalgateError, ExitCode
from evalgate.schema.refusals import Invalid, ModelFailed
from evalgate.schema.secrets import mask
from evalgate.service.authoring.requests import Decompose
from evalgate.service.context import Caller, Service


class SubCheck(TypedDict):
    criteria: str


class Decomposition(TypedDict):
    model: str
    subChecks: list[SubCheck]


async def decompose_criteria(service: Service, caller: Caller, request: Decompose) -> Decomposition:
    first = request.judge_model or service.options.judge_model
    try:
        candidates = default_judges(service.models, first, service.options.judge_models)
        found = await decompose(service.models, candidates, request.criteria)
        return {"model": found["model"], "subChecks": found["subChecks"]}
    except DefinitionError:
        raise
    except EvalgateError as error:
        refusal = Invalid if error.exit_code == ExitCode.MISCONFIGURED else ModelFailed
        raise refusal(mask(str(error))) from None
