"""Declaring variants, combining them with models, and what a plan makes of them."""

import pytest

from evalgate import Case, contains, current_variant, define_eval, http_target
from evalgate.definitions.catalog import Catalog
from evalgate.definitions.wire import suite_from_wire
from evalgate.pipeline.settings import load_settings
from evalgate.runner.session import Session
from evalgate.schema.errors import DefinitionError

A, B = "openai:a", "openai:b"
TONE = {"kind": {"variables": {"tone": "kind"}}}


def suite(variants=None, target=lambda ask: ask, **more):
    cases = [Case("a", variables={"ask": "x"}, expect=[contains("x")])]
    return define_eval(name="s", target=target, cases=cases, variants=variants, **more)


def test_variants_are_in_the_definition_only_when_set():
    assert suite({}).content_hash == suite().content_hash
    assert "variants" not in suite().definition
    declared = suite({"plain": {}, "big": {"model": A, "variables": {}}, **TONE})
    assert declared.definition["variants"] == {"plain": {}, "big": {"model": A}, **TONE}
    assert declared.content_hash != suite().content_hash
    assert suite_from_wire(declared.definition).content_hash == declared.content_hash


@pytest.mark.parametrize(
    ("variants", "said"),
    [
        ([A], "variants must be a dict by name"),
        ({"": {}}, "a variant's name must be one line"),
        ({"a\nb": {}}, "a variant's name must be one line"),
        ({1: {}}, "a variant's name must be one line"),
        ({"a": A}, "variant 'a'.*must be an object"),
        ({"a": {"modle": A}}, "Did you mean 'model'"),
        ({"a": {"model": ""}}, "model must be text"),
        ({"a": {"variables": ["x"]}}, "variables must be a dict"),
        ({"a": {"variables": {"x": object()}}}, "variant 'a'"),
        ({str(n): {} for n in range(101)}, "limit of 100 variants"),
    ],
)
def test_a_faulty_variant_is_refused(variants, said):
    with pytest.raises(DefinitionError, match=said):
        suite(variants)


@pytest.mark.parametrize(
    ("variants", "models", "asked", "names"),
    [
        (None, [], [], [None]),
        (None, [A], [], [None]),
        (None, [A], [A], [A]),
        (None, [A, B], [], [A, B]),
        (TONE, [A], [], ["kind"]),
        (TONE, [A], [f"kind / {A}"], [f"kind / {A}"]),
        (TONE | {"own": {"model": B}}, [A, B], [], [f"kind / {A}", f"kind / {B}", "own"]),
    ],
)
def test_models_and_declared_variants_combine(variants, models, asked, names):
    assert [run.variant_name for run in suite(variants).in_variants(models, asked)] == names


def test_the_model_setting_takes_several(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text(f"[tool.evalgate]\nmodel = {[A, B]}\n")
    assert load_settings(tmp_path).variant_models == (A, B)
    assert load_settings(tmp_path, model=[B, B]).model == B
    monkeypatch.setenv("EVALGATE_MODEL", f"{B}, {A}")
    assert load_settings(tmp_path).variant_models == (B, A)


def service(body):
    return http_target("service", "http://127.0.0.1:9/ask", body=body)


@pytest.mark.parametrize(
    ("target", "is_read"),
    [
        (lambda ask: ask, False),
        (lambda ask, tone: ask, False),
        (lambda ask, **rest: ask, False),
        (lambda **given: given["ask"] + given.get("other", ""), False),
        (service(lambda variables, messages: {"q": variables["ask"]}), False),
        (lambda ask, tone: ask + tone, True),
        (lambda ask, tone: [ask, tone], True),
        (lambda ask, tone: [lambda: tone], True),
        (lambda ask, tone: "{ask} {tone}".format_map(locals()), True),
        (lambda ask, **rest: rest.get("tone"), True),
        (lambda ask, **rest: dict(**rest), True),
        (lambda ask, **rest: getattr(rest, "keys", None), True),
        (service(lambda variables, messages: {"q": variables["tone"]}), True),
        (service(lambda variables, messages: variables), True),
        (service(None), True),
    ],
)
def test_a_variable_must_reach_the_target(target, is_read):
    (run,) = suite(TONE, target).in_variants([])
    if is_read:
        (entry,) = Session().plan(run, run.entries, Catalog()).entries
        assert entry.case.variables == {"ask": "x", "tone": "kind"}
        assert entry.fingerprint == run.entries[0].fingerprint
    else:
        with pytest.raises(DefinitionError, match="never reads the variant's variable 'tone'"):
            Session().plan(run, run.entries, Catalog())


def test_a_fixture_may_read_the_variable():
    (run,) = suite(TONE, around_case=lambda case: case.variables["tone"]).in_variants([])
    assert Session().plan(run, run.entries, Catalog()).warnings == []


def test_there_is_no_variant_outside_a_run():
    assert (current_variant(), current_variant("usual")) == (None, "usual")
