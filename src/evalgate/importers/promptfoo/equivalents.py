"""Gives the grader that decides as one of promptfoo's assertions does."""

import re
from collections.abc import Collection

from evalgate.definitions.casefiles.faults import Fault
from evalgate.definitions.promptfoo.javascript import to_text
from evalgate.definitions.promptfoo.yamlvalue import yaml_value
from evalgate.importers.promptfoo.context import Context, NotCarried
from evalgate.importers.promptfoo.schemas import convert_schema
from evalgate.schema.jsonvalue import Json, JsonObject, readable
from evalgate.schema.text import quote

# `metric` only names a score in promptfoo's report.
_COMMON_KEYS = ("type", "value", "weight", "metric")
_SYNONYMS = {"model-graded-factuality": "factuality", "similar:cosine": "similar"}
_SEARCH = re.compile(r"(?P<ignore_case>i?)contains(?:-(?P<many>all|any))?")
_LISTED = re.compile(r'[\s,]*+(?:"(?P<quoted>(?:\\["\\]|""|[^"])*+)"\s*+(?:,|\Z)|([^",][^,]*)|\Z)')
_METRICS = {
    "similar": "similarity",
    "answer-relevance": "answer_relevance",
    "context-faithfulness": "faithfulness",
}
_JUDGES = ("llm-rubric", "model-graded-closedqa", "factuality")
_DEFAULT_EMBEDDINGS = "openai:text-embedding-3-large"
# More than a metric's bounds forgive.
_JUST_BELOW = 1e-9
# The relations between an answer and its reference, each with its default score.
_RELATIONS = {
    "subset": (1, "it gives a part of the reference's facts, and is consistent with it"),
    "superset": (1, "it gives the reference's facts and more, and is consistent with it"),
    "agree": (1, "it gives the same facts"),
    "differButFactual": (1, "it differs only in ways that do not bear on the facts"),
    "disagree": (0, "it disagrees with the reference"),
}


def number(item: JsonObject, key: str, default: float | None = None) -> float:
    value = default if item.get(key) is None else item[key]
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e300:
        raise NotCarried(f"its {key} is {quote(value, 60)}, and not a number")
    return value


def refuse_other_keys(item: JsonObject, known: Collection[str]) -> None:
    for key, value in item.items():
        if key not in known and value is not None:
            raise NotCarried(f"its {key} {quote(value, 60)} has no equivalent")


class Assertion:
    """One assertion of a test. Its methods raise NotCarried where no grader decides as it does."""

    def __init__(self, item: JsonObject, options: JsonObject, ctx: Context) -> None:
        if not isinstance(kind := item.get("type"), str):
            raise NotCarried("it has no type")
        self.item, self.ctx, self._options = item, ctx, options
        self.negated = kind.startswith("not-")
        self.kind = _SYNONYMS.get(kind := kind.removeprefix("not-"), kind)

    def grader(self) -> JsonObject:
        """Give the grader with the same verdict, in its short form."""
        if self.kind in _METRICS:
            bound = number(self.item, "threshold", 0.75 if self.kind == "similar" else 0.5)
            if not self.negated:
                return self._metric() | {"at_least": bound}
            return self._metric() | {"at_most": bound - _JUST_BELOW * (self.kind != "similar")}
        grader = self._judge() if self.kind in _JUDGES else self._check()
        return {"negate": grader} if self.negated else grader

    def scorer(self) -> JsonObject:
        """Give the grader with the same score, for `weighted`."""
        if self.kind == "llm-rubric":
            raise NotCarried("its score is any number from 0 to 1, and a judge passes or fails")
        if self.kind == "factuality" and not set(self._relations().values()) <= {0, 1}:
            raise NotCarried("options.factuality gives part scores, and a judge passes or fails")
        if self.kind not in _METRICS:
            return self.grader()
        if self.negated or (self.kind == "similar" and len(self._texts()) > 1):
            raise NotCarried("no metric gives its score")
        return self._metric()

    def metric_name(self) -> str | None:
        """Name its metric, if it is one. Values from two models must not share a name."""
        if self.kind not in _METRICS:
            return None
        used = {"similar": ["embedding"], "context-faithfulness": ["text"]}
        models = filter(None, map(self._model, used.get(self.kind, ["text", "embedding"])))
        return " ".join([_METRICS[self.kind], *(name[-36:] for name in models)])

    def allow(self, *keys: str) -> None:
        refuse_other_keys(self.item, (*_COMMON_KEYS, *keys))

    def text(self) -> str:
        if not isinstance(value := self._value(), str) or not value:
            raise NotCarried("promptfoo needs text as its value")
        return value

    def _value(self) -> Json:
        value = self.item.get("value")
        return [*map(self._filled, value)] if isinstance(value, list) else self._filled(value)

    def _filled(self, value: Json) -> Json:
        if not isinstance(value, str):
            return value
        if value.startswith("file://") and value.endswith((".json", ".yaml", ".yml", ".txt")):
            loaded = self.ctx.load(value)
            return loaded.strip() if value.endswith(".txt") else loaded
        if value.startswith(("file://", "package:")):
            raise NotCarried("its value comes from code, or a file that is not JSON, YAML or text")
        return self.ctx.render(value)

    def _texts(self) -> list[str]:
        value = self._value()
        return [*map(_as_string, value)] if isinstance(value, list) else [self.text()]

    def _check(self) -> JsonObject:
        kind, exact = self.kind, {"case_sensitive": True, "exact": True}
        if search := _SEARCH.fullmatch(kind):
            grader = self._search(search["many"]) | (
                {"exact": True} if search["ignore_case"] else exact
            )
        elif kind == "equals":
            if (value := self._value()) is None:
                raise NotCarried("it has no value")
            if isinstance(value, dict):
                grader = {"equals": {"value": value, **exact}}
            else:
                grader = {"equals": value if isinstance(value, list) else _as_string(value)} | exact
        elif kind == "starts-with":
            grader = {"starts_with": self.text()} | exact
        elif kind == "regex":
            grader = {"regex": self.text(), "javascript": True}
        elif kind in ("is-json", "contains-json"):
            grader = self._json()
        elif kind in ("latency", "cost"):
            grader = {kind: number(self.item, "threshold")}
        else:
            is_code = kind in ("javascript", "ruby")
            raise NotCarried("write it in Python, as a check" if is_code else "no grader does this")
        # promptfoo ignores a threshold on the others, and a grading provider on all.
        self.allow("threshold", "provider")
        return grader

    def _search(self, many: str | None) -> JsonObject:
        value = self._value()
        if not many:
            return {"contains": _as_string(value)}
        values = split_list(value) if isinstance(value, str) else self._texts()
        return {f"contains_{many}": values}

    def _json(self) -> JsonObject:
        value = self._value()
        if isinstance(value, str) and value:
            try:
                value = yaml_value(value)
            except Fault as fault:
                raise NotCarried(f"its schema cannot be read: {fault}") from None
        schema = {"schema": convert_schema(value)} if value else {}
        if self.kind == "contains-json":
            return {"contains_json": schema or True, "lenient": True}
        return {"json_schema": schema} if schema else {"valid_json": True}

    def _judge(self) -> JsonObject:
        self._allow_model()
        if self.kind == "factuality":
            passing = (
                _RELATIONS[name][1] for name, score in self._relations().items() if score > 0
            )
            criteria = (
                "Compare the facts in the final output with the reference answer, whatever their "
                f"style. It passes only if one of these holds: {'; '.join(passing)}.\n"
                f"Reference answer: {self.text()}"
            )
        elif self.kind == "llm-rubric" and self.item.get("threshold") not in (None, 0):
            raise NotCarried("its threshold needs a score from 0 to 1, and a judge passes or fails")
        else:
            value = self._value()
            criteria = readable(value) if isinstance(value, dict | list) else self.text()
        return {"judge": criteria} | self._pinned()

    def _relations(self) -> dict[str, float]:
        given = self._options.get("factuality") or {}
        if not isinstance(given, dict):
            raise NotCarried(f"options.factuality is {quote(given, 60)}, and not a map")
        refuse_other_keys(given, _RELATIONS)
        return {name: number(given, name, score) for name, (score, _) in _RELATIONS.items()}

    def _metric(self) -> JsonObject:
        self._allow_model()
        variables = self.ctx.variables
        if self.kind == "context-faithfulness":
            context = variables.get("context")
            if not context or not isinstance(variables.get("query"), str):
                raise NotCarried("promptfoo needs the variables 'query' and 'context' for it")
            passages = context if isinstance(context, list) else [context]
            return {"judges.faithfulness": {"context": passages}} | self._pinned()
        embeddings = self._model("embedding") or _DEFAULT_EMBEDDINGS
        if self.kind == "similar":
            return {"similarity": {"to": self._texts(), "model": embeddings}}
        query = variables.get("query")
        question = query if isinstance(query, str) else self.ctx.prompt
        return {"judges.answer_relevance": question, "embedding_model": embeddings} | self._pinned()

    def _allow_model(self) -> None:
        self.allow("threshold", "provider")
        if self._options.get("rubricPrompt") and self.kind != "similar":
            raise NotCarried("options.rubricPrompt replaces the judge's prompt, which is fixed")

    def _pinned(self) -> JsonObject:
        return {"model": model} if (model := self._model("text")) else {}

    def _model(self, use: str) -> str | None:
        """Name the grading provider for "text" or "embedding", if the config chooses one."""
        provider = self.item.get("provider") or self._options.get("provider")
        if isinstance(provider, dict) and (use in provider or "id" not in provider):
            if not provider.get(use):
                raise NotCarried(f"its grading provider has no {quote(use)}, which promptfoo needs")
            provider = provider[use]
        if not provider:
            return None
        name = provider.get("id") if isinstance(provider, dict) else provider
        if use == "embedding" and "embed" not in str(name):
            raise NotCarried(f"its grading provider {quote(name)} gives no embeddings")
        return self.ctx.model(provider)


def split_list(text: str) -> list[str]:
    """Split comma-separated values, which may be in double quotes, dropping the blank ones."""
    values, position = [], 0
    while position < len(text):
        if not (found := _LISTED.match(text, position)):
            raise NotCarried("a quoted item of its list is not closed, or has no comma after it")
        if found["quoted"] is not None:
            values.append(re.sub(r'\\(["\\])|"(")', r"\1\2", found["quoted"]))
        elif found[2]:
            values.append(found[2].strip())
        position = found.end()
    return values


def _as_string(value: Json) -> str:
    if value is None or isinstance(value, list | dict):
        raise NotCarried(f"its value {quote(value, 60)} is not text or a number")
    return to_text(value)
