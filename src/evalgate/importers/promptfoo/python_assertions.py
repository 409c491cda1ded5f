"""Writes the functions by which an imported suite calls promptfoo's Python assertions."""

import ast
import re
from collections.abc import Sequence

from evalgate.definitions.promptfoo.assertions import module_source
from evalgate.importers.promptfoo.context import Context, NotCarried
from evalgate.importers.promptfoo.equivalents import Assertion, number
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.text import quote

_IMPORT = "    from evalgate.definitions.promptfoo.assertions import PythonAssertion"
# The keys of promptfoo's `context` that have no counterpart in a run.
_ABSENT = re.compile(r"""["'](providerResponse|logProbs)["']""")
_ABSENT_FROM_CONTEXT = re.compile(
    r"""(?:context|ctx)\s*(?:\[|\.get\()\s*["'](test|provider|trace|metadata)["']"""
)


def python_source(assertion: Assertion) -> str:
    """Write the expression that builds a `PythonAssertion`. The code is read, and never run."""
    ctx, item = assertion.ctx, assertion.item
    assertion.allow("threshold", "config")
    if not isinstance(value := item.get("value"), str) or value.startswith("package:"):
        raise NotCarried("its value is not Python code, nor a file:// path")
    options: dict[str, object] = {}
    if value.startswith("file://") and ".py" in value:
        name, _, function = value.removeprefix("file://").partition(":")
        code = ctx.load(f"file://{name}")
        source = f"HERE / {name!r}"
        options |= {"function": function} if function else {}
    else:
        code = assertion.text()
        try:
            ast.parse(module_source(code))
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise NotCarried(f"its code is not valid Python: {error}") from None
        source = repr(code)
    if found := _ABSENT.search(code) or _ABSENT_FROM_CONTEXT.search(code):
        raise NotCarried(f"it reads {quote(found[1])} from its context, which a run does not have")
    if item.get("threshold") is not None:
        options["threshold"] = number(item, "threshold")
    others = {"negated": assertion.negated, "config": item.get("config")}
    options |= {key: given for key, given in others.items() if given}
    return f"PythonAssertion({', '.join([source, *(f'{k}={v!r}' for k, v in options.items())])})"


def python_check(source: str, ctx: Context) -> JsonObject:
    """Give the grader that takes an assertion's verdict."""
    body = f"def NAME(run):\n{_IMPORT}\n\n    return {source}.check(run)\n"
    return {"check": ctx.function("python_assertion", body)}


def python_metric(parts: Sequence[tuple[float, str]], ctx: Context) -> JsonObject:
    """Give the one metric that scores all the Python assertions under a threshold."""
    listed = "".join(f"        ({weight!r}, {source}),\n" for weight, source in parts)
    call = f"mean_score(\n        run,\n{listed}    )"
    body = f"def NAME(run):\n{_IMPORT}, mean_score\n\n    return {call}\n"
    return {"metric": {"name": "python", "fn": ctx.function("python_score", body)}}
