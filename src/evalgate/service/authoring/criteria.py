"""Proposes focused judges for a criterion. Nothing is stored."""

from evalgate.graders.judging.decompose import decompose
from evalgate.graders.judging.routing import default_judges
from evalgate.schema.errors import DefinitionError, EvalgateError, ExitCode
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Invalid, ModelFailed
from evalgate.schema.secrets import mask
from evalgate.service.context import Caller, Service


async def decompose_criteria(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    first = request.get("judgeModel") or service.options.judge_model
    try:
        candidates = default_judges(service.models, first, service.options.judge_models)
        return await decompose(service.models, candidates, request["criteria"])
    except DefinitionError:
        raise
    except EvalgateError as error:
        refusal = Invalid if error.exit_code == ExitCode.MISCONFIGURED else ModelFailed
        raise refusal(mask(str(error))) from None
