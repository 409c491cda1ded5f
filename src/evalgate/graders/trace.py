"""Graders of what a run did: its steps, the order of its tools, and what it spent."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Container, Iterable, Sequence

from evalgate.graders.arguments import Amount, Count, Names, Text
from evalgate.graders.base import PASSED, Finding, Grader, miss
from evalgate.schema.run import Run, Step
from evalgate.schema.text import plural, quote, shorten, shorten_middle

_NO_TRACE = miss(
    "the run has no trace, so what it did is unknown. Mark its tools with @tool, make the target "
    "a @flow, or call record_messages(messages) in it; record_messages([]) declares that no tool "
    "was called."
)


class TraceGrader(Grader, abstract=True):
    """Grades a run's trace. A run with none is a miss: nothing seen is not nothing done."""

    def grade(self, run: Run) -> Finding:
        return self._grade_trace(run) if run.has_trace else _NO_TRACE

    @abstractmethod
    def _grade_trace(self, run: Run) -> Finding: ...

    def could_fail(self, tool: str) -> bool:
        """Whether unseen calls of the tool could undo a pass. "" stands for any tool."""
        return False

    def could_pass(self, run: Run, tool: str) -> bool:
        """Whether unseen calls of the tool could make up for a miss."""
        return False


class not_called_tool(TraceGrader):
    """Passes when the tool was never called."""

    name: Text

    def _grade_trace(self, run: Run) -> Finding:
        made = sum(call.name == self.name for call in run.tool_calls)
        if not made:
            return PASSED
        return miss(
            f"expected no call to {shorten(self.name)}, but it was called {how_often(made)}"
        )

    def could_fail(self, tool: str) -> bool:
        return tool in ("", self.name)


class used_no_tools(TraceGrader):
    """Passes when no tool was called."""

    def _grade_trace(self, run: Run) -> Finding:
        return (
            miss(f"expected no tool calls, but {tools_called(run)}") if run.tool_calls else PASSED
        )

    def could_fail(self, tool: str) -> bool:
        return True


class max_tool_calls(TraceGrader):
    """Passes when there were at most `n` tool calls."""

    n: Count

    def _grade_trace(self, run: Run) -> Finding:
        if len(run.tool_calls) <= self.n:
            return PASSED
        return miss(f"expected at most {plural(self.n, 'tool call')}, but {tools_called(run)}")

    def could_fail(self, tool: str) -> bool:
        return True


class tool_order(TraceGrader):
    """Passes when the tools were started in this order. Other calls may come between them."""

    names: Names

    def _grade_trace(self, run: Run) -> Finding:
        lacking = _first_out_of_order(self.names, ((call.name,) for call in run.tool_calls))
        if lacking is None:
            return PASSED
        return miss(f"expected a call to {lacking}, but {tools_in_order(run)}")

    def could_pass(self, run: Run, tool: str) -> bool:
        return tool in ("", *self.names)


class ran_step(TraceGrader):
    """Passes when a step with this name, id or type ran."""

    step: Text

    def _grade_trace(self, run: Run) -> Finding:
        if any(self.step in _aliases(step) for step in run.steps):
            return PASSED
        return miss(f"expected the step {shorten(self.step)}, but {_steps_run(run)}")


class step_order(TraceGrader):
    """Passes when the steps were started in this order. Others may come between them."""

    steps: Names

    def _grade_trace(self, run: Run) -> Finding:
        lacking = _first_out_of_order(self.steps, map(_aliases, run.steps))
        if lacking is None:
            return PASSED
        return miss(f"expected the step {lacking}, but {_steps_run(run)}")


class completed(TraceGrader):
    """Passes when the trace shows that the run reached its end."""

    def _grade_trace(self, run: Run) -> Finding:
        cause = run.undecided if run.error is None else run.error
        if cause is None:
            return PASSED
        return miss(f"expected the run to complete, but it stopped: {shorten(cause)}")


class max_tokens(Grader):
    """Passes when the run is known to have used at most `n` tokens, input and output together."""

    n: Count

    def grade(self, run: Run) -> Finding:
        used = run.tokens
        if used is not None and used <= self.n:
            return PASSED
        happened = _unknown_usage(run) if used is None else f"it used {used:,}"
        return miss(f"expected the run to use at most {plural(self.n, 'token')}, but {happened}")


class cost(Grader):
    """Passes when the target's model calls are known to have cost at most `max_usd` dollars."""

    max_usd: Amount

    def grade(self, run: Run) -> Finding:
        spent = run.cost_usd
        # Rounded, so that the error in a sum of floats cannot put a run over its budget.
        if spent is not None and round(spent, 12) <= self.max_usd:
            return PASSED
        if spent is not None:
            happened = f"it cost {_exact_dollars(spent)}"
        elif run.tokens is None:
            happened = _unknown_usage(run)
        else:
            model = quote(next(usage.model for usage in run.usage if usage.cost_usd is None))
            happened = (
                f"the price of {model} is unknown. Add it under [tool.evalgate.prices] in "
                "pyproject.toml, in USD per million tokens: "
                f"{model} = {{input = 1.0, output = 2.0}}"
            )
        return miss(f"expected a cost of at most {_exact_dollars(self.max_usd)}, but {happened}")


def _exact_dollars(amount: float) -> str:
    return f"${amount:,.12f}".rstrip("0").removesuffix(".")


def _unknown_usage(run: Run) -> str:
    if silent := next((usage for usage in run.usage if usage.tokens is None), None):
        return (
            f"its usage is unknown: a call to {shorten(silent.model)} reported no token counts. "
            'A streamed OpenAI call needs stream_options={"include_usage": True}.'
        )
    return "its usage is unknown. Call record_usage(model, input_tokens, output_tokens) in it."


def how_often(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count) or f"{count:,} times"


def tools_called(run: Run) -> str:
    if not run.tool_calls:
        return "no tool was called"
    tally = Counter(call.name for call in run.tool_calls)
    listed = _listing(f"{name} {how_often(count)}" for name, count in tally.items())
    return f"the run made {plural(len(run.tool_calls), 'call')}: {listed}"


def tools_in_order(run: Run) -> str:
    if not run.tool_calls:
        return "no tool was called"
    return f"the calls were: {_listing(call.name for call in run.tool_calls)}"


def _steps_run(run: Run) -> str:
    if not run.steps:
        return "no step ran"
    return f"the steps were: {_listing(f'{step.name} ({step.type})' for step in run.steps)}"


def _listing(items: Iterable[str]) -> str:
    return shorten_middle(", ".join(items), 400)


def _aliases(step: Step) -> tuple[str | None, ...]:
    return step.name, step.id, step.type


def _first_out_of_order(wanted: Sequence[str], seen: Iterable[Container[object]]) -> str | None:
    """Describe where `wanted` stops being a subsequence of `seen`."""
    remaining = iter(seen)
    for index, name in enumerate(wanted):
        if not any(name in aliases for aliases in remaining):
            return shorten(name) + (f" after {shorten(wanted[index - 1])}" if index else "")
    return None
