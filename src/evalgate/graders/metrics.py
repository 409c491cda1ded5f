"""Defines `Metric`, a grader that gives a value, and `metric`, one written as a function."""

import dataclasses
import inspect
import math
import numbers
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import KW_ONLY, field
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

from evalgate.graders import arguments
from evalgate.graders.base import Code, Finding, Grader, Measurement, camel_case, miss
from evalgate.graders.custom import NEVER_AWAITED, call_with_run, refuse_unusable, split_reason
from evalgate.schema.errors import DefinitionError, GraderError, refuse_unknown_keys
from evalgate.schema.jsonvalue import Json
from evalgate.schema.limits import MAX_VALUE
from evalgate.schema.run import Run
from evalgate.schema.text import quote

__all__ = ["FunctionMetric", "Measurement", "Metric", "metric"]

_BOUNDS = ("at_least", "at_most")
_NAME_CHARACTERS = 100
_FINITE = f"a finite number within ±{MAX_VALUE:g}"
# Bounds are inclusive, so rounding in the last bits must not turn 0.1 + 0.2 into more than 0.3.
_ROUNDING = 1e-12


def _name(value: object, argument: str) -> str:
    text = arguments.text(value, argument)
    if text != text.strip() or not text.isprintable() or len(text) > _NAME_CHARACTERS:
        wanted = f"one line of up to {_NAME_CHARACTERS} characters, with no space at either end"
        raise arguments.refusal(argument, wanted, value)
    return text


class Metric(Grader, abstract=True):
    """A grader that gives a value. It gates its case only with `at_least` or `at_most`."""

    # The lowest and the highest value that it can give, where there is one.
    value_range: ClassVar[tuple[float | None, float | None]] = (None, None)
    # The arguments that say what an output is held against, which may differ from case to case.
    references: ClassVar[tuple[str, ...]] = ()

    _: KW_ONLY
    name: Annotated[str | None, _name] = None
    minimum: float | None = field(default=None, init=False)
    maximum: float | None = field(default=None, init=False)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # They travel under the names of the methods that set them.
        del cls.wire_fields["minimum"], cls.wire_fields["maximum"]

    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        for bound in keywords.keys() & _BOUNDS:
            raise DefinitionError(
                f"{cls.__name__}(): {bound} is a method; write {cls.__name__}(...).{bound}(...)"
            )
        return super().__new__(cls, *args, **keywords)

    @classmethod
    def from_arguments(cls, given: Mapping[str, Any]) -> Self:
        rest = dict(given)
        bounds = {}
        for bound in _BOUNDS:
            key = camel_case(bound)
            if bound in rest and key in rest:
                raise DefinitionError(f"{bound!r} and {key!r} are one argument; drop one", path=key)
            bounds[bound] = rest.pop(bound, rest.pop(key, None))
        refuse_unknown_keys(rest, [*cls.wire_fields, *map(camel_case, _BOUNDS), "severity"])
        grader = cls._from_own_arguments(rest)
        for bound, value in bounds.items():
            if value is not None:
                grader = getattr(grader, bound)(value)
        return grader

    @classmethod
    def _from_own_arguments(cls, given: Mapping[str, Any]) -> Self:
        """Build the metric from its wire form, less its bounds."""
        return super().from_arguments(given)

    @abstractmethod
    def measure(self, run: Run) -> Measurement | Awaitable[Measurement]:
        """Give the value of a run that did not error. Raising means that it could not tell."""

    def grade(self, run: Run) -> Measurement | Awaitable[Measurement]:
        return self.measure(run)

    @property
    def default_name(self) -> str:
        return self.kind

    @cached_property
    def metric_name(self) -> str:
        return self.name or self.default_name

    @property
    def can_fail(self) -> bool:
        """Whether some value that it can give is outside its bounds."""
        lowest, highest = self.value_range
        return (self.minimum is not None and (lowest is None or self.minimum > lowest)) or (
            self.maximum is not None and (highest is None or self.maximum < highest)
        )

    def at_least(self, value: float) -> Self:
        """Return a copy that misses when its value is below this one."""
        return self._bounded("at_least", minimum=value)

    def at_most(self, value: float) -> Self:
        """Return a copy that misses when its value is above this one."""
        return self._bounded("at_most", maximum=value)

    def finding(self, run: Run, measured: Measurement) -> Finding:
        """Hold a measurement against the bounds. Raises GraderError if it is no finite number."""
        value, reason = measured.value, measured.reason
        if not isinstance(value, int | float) or not abs(value) <= MAX_VALUE:
            raise GraderError(f"{self.label} gave {arguments.describe(value)}, not {_FINITE}")
        breach = self._breach(value)
        if breach is None:
            return Finding(True, reason)
        wanted, bound = breach
        shown = f"{value:.6g}" if f"{value:.6g}" != f"{bound:.6g}" else repr(value)
        said = f"expected {self.metric_name} to be {wanted} {bound:.15g}, but it is {shown}"
        return miss(f"{said}: {reason}" if reason else said)

    def _breach(self, value: float) -> tuple[str, float] | None:
        """Name the bound that the value is outside, if any."""
        low, high = self.minimum, self.maximum
        if low is not None and value < low and not math.isclose(value, low, rel_tol=_ROUNDING):
            return "at least", low
        if high is not None and value > high and not math.isclose(value, high, rel_tol=_ROUNDING):
            return "at most", high
        return None

    def _bounded(self, method: str, **bound: float) -> Self:
        ((which, given),) = bound.items()
        try:
            value = arguments.number(given, method)
            if abs(value) > MAX_VALUE:
                raise arguments.refusal(method, _FINITE, given)
        except DefinitionError as error:
            raise error.within(self.label) from None
        twin = self._copy_with(**{which: value})
        lowest, highest = self.value_range
        floors = [each for each in (twin.minimum, lowest) if each is not None]
        ceilings = [each for each in (twin.maximum, highest) if each is not None]
        if floors and ceilings and max(floors) > min(ceilings):
            if None not in (twin.minimum, twin.maximum) and floors[0] > ceilings[0]:
                cause = "at_least is above at_most; swap them"
            else:
                ends = (("from", lowest), ("up to", highest))
                cause = "its values run " + " ".join(f"{w} {e:g}" for w, e in ends if e is not None)
            raise DefinitionError(
                f"no run could pass {twin.label}: {cause}", path=camel_case(method)
            )
        return twin

    def _modifiers(self) -> Iterator[tuple[str, Json]]:
        for method, value in zip(_BOUNDS, (self.minimum, self.maximum), strict=True):
            if value is not None:
                yield method, value


class FunctionMetric(Metric, abstract=True):
    """A metric that may call the user's `fn(run)`. As with `check`, only a name for it travels."""

    fn: Callable[[Run], object] | None = None
    # The name under which the function is looked for, where the suite was saved without it.
    fn_name: str | None = field(default=None, init=False)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        del cls.wire_fields["fnName"]

    def _validate(self) -> None:
        if self.fn is not None:
            refuse_unusable(self.fn, self.kind)
            self._store(fn_name=global_name(self.fn) or self.name or "<lambda>")

    @property
    def code(self) -> Code | None:
        return Code(self.kind, self.fn_name, self.fn, alias=self.name) if self.fn_name else None

    def bound(self, fn: Callable[..., Any]) -> Self:
        return self._copy_with(fn=fn)

    def _arguments(self) -> Iterator[tuple[str, dataclasses.Field[Any], Json]]:
        if self.name is not None:
            yield "name", self.wire_fields["name"], self.name
        if self.fn_name is not None:
            yield "fn", self.wire_fields["fn"], self.fn_name


def global_name(fn: object) -> str | None:
    """Name a module's function. A partial or a closure holds more than a name would restore."""
    if not inspect.isfunction(fn):
        return None
    name, module = fn.__name__, getattr(inspect.unwrap(fn), "__globals__", {})
    return name if module.get(name) is fn else None


class metric(FunctionMetric):
    """Gives what `fn(run)`, sync or async, returns: a finite number, or `(number, reason)`."""

    name: str = field()
    fn: Callable[[Run], object] | None = field()

    def _validate(self) -> None:
        if callable(self.name):
            raise DefinitionError('its name comes first, as in metric("words", count_words)')
        self._store(name=_name(self.name, "name"))
        refuse_unusable(self.fn, self.kind)
        super()._validate()

    @classmethod
    def _from_own_arguments(cls, given: Mapping[str, Any]) -> Self:
        name = _name(given.get("name"), "name")
        saved = cls.__new__(cls)
        saved._store(name=name, fn=None, fn_name=arguments.text(given.get("fn", name), "fn"))
        return saved

    def _arguments(self) -> Iterator[tuple[str, dataclasses.Field[Any], Json]]:
        return (each for each in super()._arguments() if each[0] != "fn" or each[2] != self.name)

    def _arguments_source(self) -> str:
        return quote(self.name) + ("" if self.fn_name == self.name else f", {self.fn_name}")

    async def measure(self, run: Run) -> Measurement:
        value, reason = split_reason(
            self, await call_with_run(self, run), '(0.5, "half are cited")'
        )
        number = value if type(value) is float else _as_number(value)
        if number is None or not math.isfinite(number):
            raise GraderError(f"{self.label} returned {_misuse(value)}")
        return Measurement(number, reason)


def _as_number(value: object) -> float | None:
    """Convert any real number, NumPy's and Decimal included. No boolean is one."""
    kind = type(value)
    if kind is bool or not (kind is int or isinstance(value, numbers.Real) or _is_decimal(value)):
        return None
    try:
        # By its digits, since float32's 0.1 is more than 0.1 once it is widened.
        return float(str(value) if kind.__name__ in ("float32", "float16") else value)  # type: ignore[arg-type]
    except (OverflowError, TypeError, ValueError):
        return None


def _is_decimal(value: object) -> bool:
    return isinstance(value, numbers.Number) and not isinstance(value, numbers.Complex)


def _misuse(value: object) -> str:
    if inspect.iscoroutine(value):
        value.close()
        return NEVER_AWAITED
    hint = ""
    if type(value).__name__ in ("bool", "bool_"):
        hint = " For a share of passes return float(...) of it; to pass or fail, use check()."
    return f"{arguments.describe(value)}; return a finite number, or (number, reason).{hint}"
