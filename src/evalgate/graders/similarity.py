"""Defines `similarity`, the cosine of the embeddings of the output and the expected answer."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, field
from typing import Annotated, Any, Self

from evalgate.graders import arguments
from evalgate.graders.base import NO_OUTPUT, Code, Measurement, lacks_output
from evalgate.graders.metrics import Metric, global_name
from evalgate.graders.rankings import unpacked
from evalgate.llm.names import parse_model
from evalgate.llm.providers.endpoints import require_embeddings
from evalgate.schema.errors import ConfigError, DefinitionError, GraderError, Unavailable
from evalgate.schema.jsonvalue import Json, as_text
from evalgate.schema.run import Expected, Run
from evalgate.schema.secrets import mask
from evalgate.schema.text import quote
from evalgate.targets.base import Runtime, current_runtime
from evalgate.tracing.time_limits import timeout_without_waits
from evalgate.tracing.workers import call_fully

_MAX_CHARACTERS = 100_000
# About 1,500 tokens of English: Google reads 2,048, and drops the rest without a word.
_PROVIDER_CHARACTERS = 6000


def embedding_model(value: object, name: str) -> str:
    text = arguments.nonblank(value, name)
    try:
        require_embeddings(parse_model(text).provider)
    except DefinitionError as error:
        raise DefinitionError(str(error), path=name) from None
    return text


def _one_or_more(value: object, name: str) -> list[str]:
    return arguments.texts([value] if isinstance(value, str) else value, name)


class similarity(Metric):
    """Gives the cosine of the embeddings of the output and the nearest expected answer.

    They come from a provider's `model`, from `embed(texts)`, or else from a small local model.
    `to` gives the answers to compare with, in place of the case's expected ones.
    """

    value_range = (-1, 1)
    has_own_time_limit = True
    references = ("to",)

    _: KW_ONLY
    model: Annotated[str | None, embedding_model] = None
    embed: Callable[[list[str]], object] | None = None
    to: Annotated[Sequence[str] | None, _one_or_more] = None
    # As with `check`, only a name for the function travels.
    embed_name: str | None = field(default=None, init=False)

    def _validate(self) -> None:
        if self.embed is not None:
            _refuse_unusable(self.embed)
            self._use_code(global_name(self.embed) or self.name or "<lambda>")

    def _use_code(self, name: str) -> None:
        if self.model:
            raise DefinitionError("model and embed are two ways to embed; drop one", path="embed")
        self._store(embed_name=name, has_own_time_limit=False)

    @classmethod
    def _from_own_arguments(cls, given: Mapping[str, Any]) -> Self:
        rest = dict(given)
        saved = rest.pop("embed", None)
        grader = super()._from_own_arguments(rest)
        if saved is not None:
            grader._use_code(arguments.text(saved, "embed"))
        return grader

    def _arguments(self) -> Iterator[tuple[str, dataclasses.Field[Any], Json]]:
        yield from (each for each in super()._arguments() if each[0] != "embed")
        if self.embed_name:
            yield "embed", self.wire_fields["embed"], self.embed_name

    def _arguments_source(self) -> str:
        return ", ".join(
            f"{key}={value if key == 'embed' else quote(value)}"
            for key, _, value in self._arguments()
        )

    @property
    def code(self) -> Code | None:
        if self.embed_name is None:
            return None
        return Code("embedding function", self.embed_name, self.embed, "texts", self.name)

    def bound(self, fn: Callable[..., Any]) -> Self:
        return self._copy_with(embed=fn)

    @property
    def calls_model(self) -> bool:
        return self.model is not None

    def check_case(self, expected: Expected | None) -> None:
        self._answers(expected)

    def prepare(self, runtime: Runtime) -> None:
        if self.model:
            runtime.models.check(self.model, "embeddings")
        elif self.embed_name is None:
            try:
                from evalgate.llm import local_embeddings
            except ImportError as error:
                raise ConfigError(
                    f"{self.label} needs the extra `embeddings` ({error}). Install it from your "
                    "clone of evalgate: pip install 'path/to/evalgate[embeddings]'. Or give it a "
                    "provider's model with model=, or your own function with embed=."
                ) from None
            local_embeddings.require_cached(replaying=runtime.offline)

    async def measure(self, run: Run) -> Measurement:
        answers, output = self._answers(run.expectation), run.text.strip()
        if lacks_output(run):
            return Measurement(0.0, NO_OUTPUT, missed=True)
        if not output:
            return Measurement(0.0, "the output is empty")
        if len(output) > _MAX_CHARACTERS:
            raise GraderError(_too_long("the output", output))
        if self.embed_name:
            values = await self._by_code(output, answers)
        elif self.model:
            values = await provider_cosines(self.model, output, answers)
        else:
            values = await _by_local_model(output, answers)
        value, answer = max(zip(values, answers, strict=True))
        which = "the nearest expected answer" if len(answers) > 1 else "the expected answer"
        return Measurement(value, f"{which} is {quote(answer)}", model=self.model)

    async def _by_code(self, output: str, answers: list[str]) -> list[float]:
        from evalgate.graders.vectors import cosines

        if (fn := self.embed) is None:
            raise GraderError(
                f"{self.label} has no function here; run it where its suite file is loaded"
            )

        def drained(texts: list[str]) -> object:
            # A generator does its work as it is read, which must not be on the event loop.
            vectors = fn(texts)
            return list(vectors) if isinstance(vectors, Iterator) else vectors

        return await cosines(lambda texts: call_fully(drained, texts), "embed", output, answers)

    def _answers(self, expected: Expected | None) -> list[str]:
        given = self.to or _right_answers(expected or Expected())
        texts = (as_text(answer).strip() for answer in given)
        answers = list(dict.fromkeys(filter(None, texts)))
        if not answers:
            raise DefinitionError(
                f"{self.label} has nothing to compare with; give the case an expected text, or "
                'one under "text" beside "relevant". If a case file has it in another column, '
                'pass load_cases(expected="...").',
                path="expected",
            )
        if len(longest := max(answers, key=len)) > _MAX_CHARACTERS:
            raise DefinitionError(_too_long("the expected answer", longest), path="expected")
        return answers


del similarity.wire_fields["embedName"]


def _right_answers(expected: Expected) -> list[Json]:
    """List the answers to compare with, which the ids for a retrieval measure are not."""
    text, value = expected.text, expected.json
    if value is None and text and text.lstrip().startswith("{") and "relevant" in text:
        # A table's cell can only spell the object.
        with suppress(DefinitionError):
            if isinstance(cell := unpacked(text), dict) and "relevant" in cell:
                text, value = None, cell
    written = [each for each in (text, *(expected.any_of or ())) if each is not None]
    if isinstance(value, dict) and "relevant" in value:
        return written + [value[key] for key in ("text", "answer") if value.get(key) is not None]
    return written or ([] if value is None else [value])


def _too_long(what: str, text: str) -> str:
    return f"{what} has {len(text):,} characters, and similarity() takes {_MAX_CHARACTERS:,}"


def _refuse_unusable(fn: object) -> None:
    if not callable(fn):
        hint = " To name a provider's model, write model=." if isinstance(fn, str) else ""
        error = arguments.refusal("embed", "a function from texts to their vectors", fn)
        raise DefinitionError(f"{error}.{hint}", path="embed")
    try:
        inspect.signature(fn, follow_wrapped=False).bind(None)
    except TypeError:
        raise DefinitionError(
            "embed must take one argument, a list of texts", path="embed"
        ) from None
    except ValueError:
        # Some built-in callables publish no signature.
        return


async def provider_cosines(model: str, output: str, answers: list[str]) -> list[float]:
    from evalgate.graders.vectors import cosines

    runtime = current_runtime()

    async def embed(texts: list[str]) -> object:
        try:
            async with timeout_without_waits(runtime.timeout):
                return await runtime.models.embed(model, texts)
        except TimeoutError:
            raise Unavailable(f"{model} did not answer within {runtime.timeout:g} s") from None

    return await cosines(embed, model, mask(output), [*map(mask, answers)], _PROVIDER_CHARACTERS)


async def _by_local_model(output: str, answers: list[str]) -> list[float]:
    from evalgate.graders.vectors import cosines
    from evalgate.llm import local_embeddings

    model = await local_embeddings.load()
    for answer in answers:
        await model.require_readable(answer)
    return await cosines(model.embed, local_embeddings.MODEL, output, answers)
