"""Reads a function's source for what it changes, and for where its values come from."""

import ast
import functools
import linecache
from collections import defaultdict
from types import CodeType

# Methods that change a collection, and tell their caller nothing of what it held.
_BLIND = frozenset({
    "append", "appendleft", "extend", "extendleft", "insert", "add", "discard", "update", "clear",
    "sort", "reverse", "rotate", "subtract", "put", "put_nowait", "write", "move_to_end",
    "difference_update", "intersection_update", "symmetric_difference_update", "__setitem__",
    "set"
})  # fmt: skip
CHANGING_METHODS = _BLIND | {
    "pop", "popleft", "popitem", "remove", "setdefault", "get_nowait", "__delitem__", "__next__"
}  # fmt: skip
# Functions that change their first argument.
CHANGING_FUNCTIONS = frozenset({
    "next", "anext", "shuffle", "insort", "heappush", "heappop", "heapify", "setitem", "delitem"
})  # fmt: skip

_COLLECTIONS = (ast.List, ast.Set, ast.Dict, ast.ListComp, ast.SetComp, ast.DictComp)

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class Source:
    """What a function does, together with those inside it, in no order."""

    def __init__(self, definitions: list[Definition]) -> None:
        # The collections that it changes.
        self.changed: list[ast.expr] = []
        # The `x` of each `x += y`. A collection is changed where it is, but text is replaced.
        self.augmented: list[ast.expr] = []
        # The variables and attributes that it sets.
        self.set: list[ast.Name | ast.Attribute] = []
        # What it gives to each variable, and to each attribute under its name after a dot.
        self.given: dict[str, list[ast.expr]] = defaultdict(list)
        self.imported: dict[str, str] = {}
        self.returned = [each.body for each in definitions if isinstance(each, ast.Lambda)]
        self.calls: list[ast.Call] = []
        # The names whose values it uses, and those to which it only adds, as to a log.
        self.read: set[str] = set()
        self.added_to: set[str] = set()
        # The attributes that it reads with `getattr`.
        self.quoted: set[str] = set()
        self.is_memoized = any(
            last_name(getattr(decorator, "func", decorator)) in ("cache", "lru_cache")
            for each in definitions
            for decorator in getattr(each, "decorator_list", ())
        )
        self._nodes = [node for each in definitions for node in ast.walk(each)]
        self._blind: set[ast.expr] = set()
        self._first_uses: set[ast.AST] = set()
        for node in self._nodes:  # Each comes before its parts.
            self._note_flow(node)
            self._note_use(node)

    def _note_flow(self, node: ast.AST) -> None:
        match node:
            case ast.Assign(targets, value):
                for target in targets:
                    self._give(target, value)
                    if isinstance(target, ast.Subscript) and self._fills_cache(target, value):
                        self._first_uses.add(target)
            case ast.AnnAssign(target=target, value=value) | ast.NamedExpr(target, value) if value:
                self._give(target, value)
            case ast.For(target, items) | ast.AsyncFor(target, items):
                self._give(target, _item_of(items))
            case ast.comprehension(target, items):
                self._give(target, _item_of(items))
            case ast.withitem(value, ast.expr() as target):
                self._give(target, value)
            case ast.Return(ast.expr() as value) | ast.Yield(ast.expr() as value):
                self.returned.append(value)
            case ast.alias(name, other):
                self.imported[other or name.partition(".")[0]] = name
            case ast.If(test, body) if missing := _missing(test):
                parts = (part for statement in body for part in ast.walk(statement))
                self._first_uses.update(part for part in parts if last_name(part) == missing)

    def _give(self, target: ast.expr, value: ast.expr) -> None:
        match target, value:
            case ast.Name(name), _:
                self.given[name].append(value)
            case ast.Attribute(_, name), _:
                self.given[f".{name}"].append(value)
            case ast.Tuple(targets), ast.Tuple(values):
                for pair in zip(targets, values, strict=False):
                    self._give(*pair)
            case ast.Tuple(targets), _:
                for each in targets:
                    self._give(each, _item_of(value))

    def _note_use(self, node: ast.AST) -> None:
        match node:
            case ast.Call(function, arguments):
                self.calls.append(node)
                if last_name(function) in CHANGING_FUNCTIONS:
                    self.changed += arguments[:1]
                elif last_name(function) in ("setattr", "delattr") and arguments[1:]:
                    name = str(getattr(arguments[1], "value", ""))
                    self.set.append(ast.Attribute(arguments[0], name, ast.Store()))
                elif last_name(function) == "getattr" and arguments[1:]:
                    is_fixed = isinstance(arguments[1], ast.Constant)
                    self.quoted.add(ast.literal_eval(arguments[1]) if is_fixed else "__dict__")
            case ast.Subscript(whole, _, ast.Store() | ast.Del()) if node not in self._first_uses:
                self.changed.append(whole)
                self._blind.add(whole)
            case ast.AugAssign(ast.Attribute() | ast.Name() as target, _, value):
                is_sure = isinstance(target, ast.Attribute) or isinstance(value, _COLLECTIONS)
                (self.changed if is_sure else self.augmented).append(target)
            case ast.Name(ctx=ast.Load()) | ast.Attribute(ctx=ast.Load()):
                (self.added_to if node in self._blind else self.read).add(last_name(node))
                if isinstance(node, ast.Attribute) and node.attr in CHANGING_METHODS:
                    self.changed.append(node.value)
                    if node.attr in _BLIND:
                        self._blind.add(node.value)
            case ast.Name() | ast.Attribute() if node not in self._first_uses:
                self.set.append(node)

    def _fills_cache(self, item: ast.Subscript, value: ast.expr) -> bool:
        """Whether the function looks a key up, and stores what it works out if that is missing."""
        cache = last_name(item.value)
        if isinstance(item.slice, ast.Constant | ast.Slice) or isinstance(value, ast.Constant):
            return False
        if any(last_name(part) == cache for part in ast.walk(value)):
            return False
        tests = takes = False
        for node in self._nodes:
            match node:
                case ast.arg(name) if isinstance(value, ast.Name) and name == value.id:
                    return False
                case ast.Call(ast.Attribute(whole, "get"), [_]) if last_name(whole) == cache:
                    tests = takes = True
                case ast.Compare(_, [ast.In() | ast.NotIn()], [whole]):
                    tests |= last_name(whole) == cache
                case ast.Name("KeyError"):
                    tests = True
                case ast.Subscript(whole, _, ast.Load()):
                    takes |= last_name(whole) == cache
        return tests and takes


def last_name(node: ast.AST) -> str:
    """Give `b` for `b` and for `a.b`, and no text for anything else."""
    if isinstance(node, ast.Name):
        return node.id
    return node.attr if isinstance(node, ast.Attribute) else ""


def _item_of(whole: ast.expr) -> ast.expr:
    return ast.Subscript(whole, ast.Name("", ast.Load()), ast.Load())


def _missing(test: ast.expr) -> str:
    """Name what `x is None` or `not x` asks about."""
    match test:
        case ast.Compare(value, [ast.Is()], [ast.Constant(None)]) | ast.UnaryOp(ast.Not(), value):
            return last_name(value)
    return ""


def source_of(code: CodeType) -> Source | None:
    """Return None if the function's source cannot be found."""
    return _source_at(code.co_filename, code.co_firstlineno, code.co_name)


@functools.lru_cache(maxsize=4096)
def _source_at(file: str, line: int, name: str) -> Source | None:
    definitions = _definitions_in(file).get((line, name))
    return Source(definitions) if definitions else None


@functools.lru_cache(maxsize=256)
def _definitions_in(file: str) -> dict[tuple[int, str], list[Definition]]:
    found: dict[tuple[int, str], list[Definition]] = defaultdict(list)
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):  # It was edited since it was imported.
        return {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            found[node.lineno, "<lambda>"].append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first = node.decorator_list[0] if node.decorator_list else node
            found[first.lineno, node.name].append(node)
    return found
