"""Defines `judges.faithfulness()`, and what counts as a source for an output's claims."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import cached_property
from typing import Annotated, NamedTuple

from evalgate.graders import arguments
from evalgate.graders.base import NO_OUTPUT, Measurement, lacks_output
from evalgate.graders.metrics import Metric
from evalgate.schema.conversation import tool_calls_in
from evalgate.schema.errors import Unavailable
from evalgate.schema.jsonvalue import as_text
from evalgate.schema.run import Run
from evalgate.schema.text import plural, quote, shorten
from evalgate.targets.base import Runtime, current_runtime

NO_SOURCES = (
    "the run has no retrieved context and no tool result, so nothing grounds its output. "
    "Call record_context(passages) in the target, or mark its tools with @tool."
)


class Source(NamedTuple):
    heading: str
    text: str


def sources_of(run: Run) -> list[Source]:
    """List the retrieved passages, and the results of the tools called in or before the run."""
    sources = [Source("passage", passage) for passage in run.context if passage.strip()]
    for call in (*tool_calls_in(run.messages), *run.tool_calls):
        made = f"the tool {quote(call.name)}, called with {quote(call.args, 1000)},"
        if call.output is not None:
            sources.append(Source(f"{made} returned", as_text(call.output)))
        if call.error is not None:
            sources.append(Source(f"{made} failed with", call.error))
    return sources


class faithfulness(Metric):
    """Gives the share of the output's claims that the context or a tool result supports.

    `context` gives the passages to hold them against, in place of the run's own sources.
    """

    value_range = (0, 1)
    has_own_time_limit = True
    reads_tool_calls = True
    references = ("context",)

    _: KW_ONLY
    model: Annotated[str | None, arguments.nonblank] = None
    context: Annotated[Sequence[str] | None, arguments.texts] = None

    @cached_property
    def label(self) -> str:
        return f"judges.faithfulness({shorten(self._arguments_source())}){self._modifiers_source()}"

    @property
    def calls_model(self) -> bool:
        return True

    def prepare(self, runtime: Runtime) -> None:
        from evalgate.graders.judging.verdicts import prepare_models

        prepare_models(runtime, self.model)

    async def measure(self, run: Run) -> Measurement:
        from evalgate.graders.judging.claims import question_about
        from evalgate.graders.judging.verdicts import ask_judges

        if not run.text.strip():
            reason = NO_OUTPUT if lacks_output(run) else "the output is empty"
            return Measurement(0.0, reason, missed=True)
        sources = [Source("passage", text) for text in self.context or ()] or sources_of(run)
        # After a search that found nothing, "I do not know" is a faithful answer.
        if not sources and run.context_ids is None:
            return Measurement(0.0, NO_SOURCES, missed=True)
        question = question_about(run, sources)
        try:
            claims, model = await ask_judges(current_runtime(), self.model, question, run.usage)
        except Unavailable as error:
            raise Unavailable(f"the judge gave no verdict: {error}") from None
        if not claims:
            return Measurement(1.0, "the output makes no claims", model=model)
        others = [text for text, supported in claims.items() if not (supported and sources)]
        supported = len(claims) - len(others)
        reason = f"the context supports {supported} of {plural(len(claims), 'claim')}"
        if others:
            reason += f". Not supported: {'; '.join(map(quote, others))}"
        return Measurement(supported / len(claims), reason, model=model)
