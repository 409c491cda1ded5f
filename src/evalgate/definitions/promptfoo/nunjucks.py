"""Renders Nunjucks templates exactly, or raises NotCarried.

Jinja parses nearly the same syntax, but gives it Python's meaning: `{{ list }}`, `{{ true }}` and
`{% if [] %}` all differ. So only its parser is used, and no part of a template is executed.
"""

import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import quote as percent_encode

from jinja2 import Environment, TemplateSyntaxError, nodes

from evalgate.definitions.promptfoo import javascript as js
from evalgate.definitions.promptfoo.javascript import UNDEFINED, NotCarried
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.limits import MAX_OUTPUT_BYTES, MIB
from evalgate.schema.text import quote

TAG = re.compile(r"\{[{%#]")
# Jinja rewrites line ends, so a carriage return passes through it as another kind of space.
_RETURN = "\x1d"
_PARSER = Environment(keep_trailing_newline=True)
# What promptfoo itself adds to a test's variables.
_SUPPLIED = ("_conversation", "__evalId", "__evalStepId", "__repeatIndex", "evaluationId")
_ORDERS = {"lt": operator.lt, "lteq": operator.le, "gt": operator.gt, "gteq": operator.ge}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_ESCAPES = str.maketrans(
    {"&": "&amp;", '"': "&quot;", "'": "&#39;", "<": "&lt;", ">": "&gt;"} | {"\\": "&#92;"}
)
_TESTS: dict[str, Callable[[Json], bool]] = {
    "defined": lambda value: value is not UNDEFINED,
    "undefined": lambda value: value is UNDEFINED,
    "string": lambda value: isinstance(value, str),
    "number": lambda value: type(value) in (int, float),
}


def _text(value: Json) -> str:
    """Take the text that a filter works on."""
    if value is None or value is UNDEFINED or value is False:
        return ""
    if not isinstance(value, str):
        raise TypeError
    return value


def _capitalize(text: str) -> str:
    return text.lower()[:1].upper() + text.lower()[1:]


def _length(value: Json) -> int:
    if isinstance(value, list | dict):
        return len(value)
    return len(_text(value).encode("utf-16-le", "surrogatepass")) // 2


def _join(items: Json, separator: Json = "", key: str | None = None) -> str:
    if not isinstance(items, list):
        raise TypeError
    return js.join([_member(item, key) for item in items] if key else items, _text(separator))


def _default(value: Json, fallback: Json, if_false: Json = False) -> Json:
    is_kept = js.is_truthy(value) if js.is_truthy(if_false) else value is not UNDEFINED
    return value if is_kept else fallback


def _dump(value: Json, spaces: int | str = 0) -> Json:
    indent = spaces[:10] if isinstance(spaces, str) else " " * min(spaces, 10)
    return value if value is UNDEFINED else js.stringify(value, indent)


def _load(text: str) -> Json:
    if (value := js.parsed(_text(text))) is js.NOT_JSON:
        raise ValueError
    return value


def _replace(text: str, old: str, new: str, count: int = -1) -> str:
    if not old or text.count(old) * len(new) > MAX_OUTPUT_BYTES:
        raise ValueError
    return text.replace(old, new, count)


def _shown(value: Json) -> str:
    return js.join([value], "")


FILTERS: dict[str, Callable[..., Json]] = {
    "capitalize": lambda value: _capitalize(_text(value)),
    "d": _default,
    "default": _default,
    "dump": _dump,
    "e": lambda value: _shown(value).translate(_ESCAPES),
    "escape": lambda value: _shown(value).translate(_ESCAPES),
    "first": lambda value: value[0] if len(value) else UNDEFINED,
    "join": _join,
    "last": lambda value: value[-1] if len(value) else UNDEFINED,
    "length": _length,
    "load": _load,
    "lower": lambda value: _text(value).lower(),
    "replace": _replace,
    "safe": _shown,
    "string": _shown,
    "title": lambda value: " ".join(map(_capitalize, _text(value).split(" "))),
    "trim": lambda value: value.strip(js.SPACE),
    "upper": lambda value: _text(value).upper(),
    "urlencode": lambda value: percent_encode(_text(value), safe="!*'()"),
}


class KnownEnv(Mapping[str, str]):
    """An `env` of only the given variables, for where the machine's own must not appear."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env

    def __getitem__(self, name: str) -> str:
        if name not in self._env:
            raise NotCarried(f"the environment variable {name}")
        return self._env[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._env)

    def __len__(self) -> int:
        return len(self._env)


def render(template: str, variables: JsonObject, env: Mapping[str, str]) -> str:
    """Fill a template. `env` gives `{{ env.NAME }}`."""
    if not TAG.search(template):
        return template
    pieces, size = [], 0
    try:
        for piece in _statements(_parse(template).body, {"env": env, **variables}):
            pieces.append(piece)
            if (size := size + (len(piece) or 1)) > MAX_OUTPUT_BYTES:
                raise NotCarried(f"a result past the limit of {MAX_OUTPUT_BYTES // MIB} MiB")
    except RecursionError:
        raise NotCarried(f"the template {quote(template, 60)}, which nests too deeply") from None
    except NotCarried as error:
        raise NotCarried(f"{error}, in the template {quote(template, 60)}") from None
    return "".join(pieces)


def render_all(value: Json, variables: JsonObject, env: Mapping[str, str]) -> Json:
    """Fill each text in a value. Keys stay as they are."""
    if isinstance(value, dict):
        return {key: render_all(item, variables, env) for key, item in value.items()}
    if isinstance(value, list):
        return [render_all(item, variables, env) for item in value]
    return render(value, variables, env) if isinstance(value, str) else value


@lru_cache(maxsize=256)
def _parse(template: str) -> nodes.Template:
    if _RETURN in template:
        raise NotCarried("a control character")
    try:
        return _PARSER.parse(template.replace("\r", _RETURN))
    except TemplateSyntaxError as error:
        raise NotCarried(f"the syntax on line {error.lineno}") from None


def _statements(
    body: Sequence[nodes.Node], scope: JsonObject, *, in_loop: bool = False
) -> Iterator[str]:
    for node in body:
        match node:
            case nodes.Output():
                yield from (_shown(_value(part, scope)) for part in node.nodes)
            case nodes.If():
                branches = (b for b in (node, *node.elif_) if js.is_truthy(_value(b.test, scope)))
                taken = next((branch.body for branch in branches), node.else_)
                yield from _statements(taken, scope, in_loop=in_loop)
            case nodes.For(test=None, recursive=False):
                yield from _loop(node, scope)
            # Inside a loop, Nunjucks has rules of its own for which variable is set.
            case nodes.Assign(target=nodes.Name(name=name)) if not in_loop:
                scope[name] = _value(node.node, scope)
            case _:
                raise NotCarried(f"the tag on line {node.lineno}")


def _loop(node: nodes.For, scope: JsonObject) -> Iterator[str]:
    source = _value(node.iter, scope)
    is_pair = isinstance(node.target, nodes.Tuple)
    names = [each.name for each in node.target.find_all(nodes.Name)]
    if not js.is_truthy(source):
        items: list[Any] = []
    elif isinstance(source, dict) and is_pair:
        items = [list(entry) for entry in js.entries(source)]
    elif isinstance(source, list | str):
        items = list(source)
    else:
        raise NotCarried(f"a loop over {quote(source, 40)}")
    for index, item in enumerate(items):
        left = len(items) - index
        loop = {"index": index + 1, "index0": index, "revindex": left, "revindex0": left - 1}
        loop |= {"first": index == 0, "last": left == 1, "length": len(items)}
        if isinstance(node.target, nodes.Name):
            own = {node.target.name: item}
        else:
            own = {name: _member(item, at) for at, name in enumerate(names)}
        # Counts towards the limit, though the body may write nothing.
        yield ""
        yield from _statements(node.body, {**scope, **own, "loop": loop}, in_loop=True)
    if not items:
        yield from _statements(node.else_, scope, in_loop=True)


def _value(node: nodes.Node, scope: JsonObject) -> Json:
    def of(inner: nodes.Node) -> Json:
        return _value(inner, scope)

    match node:
        case nodes.TemplateData(data=str(text)) | nodes.Const(value=str(text)):
            return text.replace(_RETURN, "\r")
        case nodes.Const():
            return node.value
        case nodes.Name(name=name):
            if name in _SUPPLIED and name not in scope:
                raise NotCarried(f"promptfoo's variable {name}")
            return None if name == "null" else scope.get(name, UNDEFINED)
        case nodes.Getattr():
            return _member(of(node.node), node.attr)
        case nodes.Getitem():
            return _member(of(node.node), of(node.arg))
        case nodes.List():
            return [*map(of, node.items)]
        case nodes.Dict():
            return {
                pair.key.name if isinstance(pair.key, nodes.Name) else js.to_text(of(pair.key)): of(
                    pair.value
                )
                for pair in node.items
            }
        case nodes.Concat():
            return _concatenated([*map(of, node.nodes)])
        case nodes.CondExpr():
            chosen = node.expr1 if js.is_truthy(of(node.test)) else node.expr2
            return "" if chosen is None else of(chosen)
        case nodes.And() | nodes.Or():
            left = of(node.left)
            return of(node.right) if js.is_truthy(left) == isinstance(node, nodes.And) else left
        # Nunjucks reads `not a == b` as `(not a) == b`, and Jinja's tree keeps no brackets.
        case nodes.Not() if not isinstance(node.node, nodes.Compare | nodes.Concat):
            return not js.is_truthy(of(node.node))
        case nodes.Neg(node=nodes.Const(value=int(number) | float(number))):
            return -number
        case nodes.Add() | nodes.Sub() | nodes.Mul() | nodes.Div():
            return _arithmetic(node.operator, of(node.left), of(node.right))
        case nodes.Compare(ops=[only]):
            return _compare(only.op, of(node.expr), of(only.expr))
        case nodes.Test(args=[]) if node.name in _TESTS:
            return _TESTS[node.name](of(node.node))
        case nodes.Filter(node=nodes.Expr() as subject, kwargs=[], dyn_args=None, dyn_kwargs=None):
            return _filter(node.name, of(subject), [*map(of, node.args)])
    raise NotCarried(f"the expression on line {node.lineno}")


def _filter(name: str, value: Json, arguments: list[Json]) -> Json:
    if name not in FILTERS:
        raise NotCarried(f"the filter {quote(name)}")
    try:
        return FILTERS[name](value, *arguments)
    except (TypeError, ValueError, AttributeError, LookupError):
        shown = "an undefined value" if value is UNDEFINED else "this value"
        raise NotCarried(f"the filter {quote(name)} on {shown}") from None


def _member(value: Json, key: Json) -> Json:
    name = js.to_text(key)
    if isinstance(value, Mapping):
        return value.get(name, UNDEFINED)
    if isinstance(value, list | str):
        if name == "length":
            return _length(value)
        if re.fullmatch(r"0|[1-9][0-9]{0,9}", name) and int(name) < len(value):
            return value[int(name)]
    return UNDEFINED


def _concatenated(values: list[Json]) -> str:
    texts = [*map(js.to_text, values)]
    if sum(map(len, texts)) > MAX_OUTPUT_BYTES:
        raise NotCarried(f"a result past the limit of {MAX_OUTPUT_BYTES // MIB} MiB")
    return "".join(texts)


def _arithmetic(sign: str, left: Json, right: Json) -> Json:
    if sign == "+" and any(isinstance(each, str | list | dict) for each in (left, right)):
        return _concatenated([left, right])
    first, second = js.to_number(left), js.to_number(right)
    result = math.nan if sign == "/" and not second else _ARITHMETIC[sign](first, second)
    if not math.isfinite(result):
        raise NotCarried(f"a use of {sign} that gives no number")
    return result


def _compare(name: str, left: Json, right: Json) -> bool:
    if name in ("in", "notin"):
        if isinstance(right, list):
            is_in = any(_kind(item) is _kind(left) and _equal(item, left) for item in right)
        elif isinstance(right, str | dict):
            is_in = js.to_text(left) in right
        else:
            raise NotCarried("`in` on what is no list, object or text")
        return is_in == (name == "in")
    if name in ("eq", "ne"):
        return _equal(left, right) == (name == "eq")
    if isinstance(left, str) and isinstance(right, str):
        return bool(_ORDERS[name](left, right))
    return bool(_ORDERS[name](js.to_number(left), js.to_number(right)))


def _kind(value: Json) -> type:
    return float if type(value) is int else type(value)


def _equal(left: Json, right: Json) -> bool:
    """Compare as `==` does."""
    absent = [each is None or each is UNDEFINED for each in (left, right)]
    if any(absent):
        return all(absent)
    if isinstance(left, list | dict) and isinstance(right, list | dict):
        return left is right
    if all(isinstance(each, str | list | dict) for each in (left, right)):
        return js.to_text(left) == js.to_text(right)
    return js.to_number(left) == js.to_number(right)
