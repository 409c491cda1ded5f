"""Metrics through the command: recorded ids, case files, judges, and suites saved by name."""

import pytest
from support.provider import verdict

APP = """
from evalgate import flow, record_context

@flow("find")
async def find(ctx, q):
    record_context([{"id": 3, "text": "three"}, {"id": 7, "text": "seven"}])
    return "Billing it is"

def count_words(run):
    return len(run.text.split())

def first_word(run):
    return run.text.split()[0]
"""


def values(done):
    return {name: [o.get("value") for o in case["outcomes"]] for name, case in done.cases.items()}


def test_the_ranking_is_what_record_context_was_given(project):
    project.suite("""
        from dataclasses import dataclass

        @dataclass
        class Chunk:
            id: int
            text: str

        def page(name): return {"id": name, "text": "words"}

        RECORDED = {
            "ids": [[page("a"), page(7)]],
            "in two calls, with repeats": [[page("a"), page("a")], page("7")],
            "objects": [(Chunk(n, "words") for n in (1, 7))],
            "beside plain text": ["house rules", [page("a"), page(7)]],
            "nothing found": [[]],
            "no ids": [[], ["words", {"id": None, "text": "words"}]],
            "no context": [],
        }

        def search(kind):
            for passages in RECORDED[kind.removesuffix(", and a list")]:
                record_context(passages)
            return [7] if kind.endswith("a list") else "An answer."

        kinds = [*RECORDED, "ids, and a list", "no ids, and a list"]
        suite = define_eval(target=search, graders=[mrr().at_least(0.5)], cases=[
            Case(kind, variables={"kind": kind}, expected=[7]) for kind in kinds])
    """)
    done = project.gate()
    assert {name: (value, done.statuses[name]) for name, (value,) in values(done).items()} == {
        "ids": (0.5, "passed"),
        "in two calls, with repeats": (0.5, "passed"),
        "objects": (0.5, "passed"),
        "beside plain text": (0.5, "passed"),
        "nothing found": (0, "failed"),
        "no ids": (None, "undecided"),
        "no context": (None, "undecided"),
        "ids, and a list": (0.5, "passed"),
        "no ids, and a list": (1, "passed"),
    }
    assert "retrieved nothing; missed 7" in done.output
    assert "no grader reads the expected value" not in done.output


@pytest.mark.slow
def test_a_case_file_holds_metrics_and_a_judge_is_not_told_them(project, provider):
    project.write("shop.py", APP)
    project.write(
        "cases.yaml",
        """
        - name: ranked
          q: a
          expected: 7; 8
          expect:
            - {kind: recall_at_k, k: 2, at_least: 0.5}
            - {kind: metric, name: count_words, atMost: 3}
        - name: sorted
          q: b
          expected: billing
          expect:
            - {kind: label, fn: first_word, atLeast: 1}
            - {kind: judge, criteria: Is brief.}
        """,
    )
    project.suite("""
        from shop import count_words, find, first_word
        suite = define_eval(target=find, cases=load_cases("cases.yaml"))
    """)
    provider.script(verdict("pass"))
    done = project.gate(env=provider.env("openai"))
    assert done.code == 0, done.output
    assert values(done) == {"ranked": [0.5, 3], "sorted": ["Billing", None]}
    assert "first_word" not in provider.calls[0].text


@pytest.mark.slow
@pytest.mark.parametrize("is_remote", [False, True], ids=["local", "server"])
def test_a_saved_suite_finds_its_metrics_functions_in_an_app(project, serve, is_remote):
    project.write("shop.py", APP)
    project.suite("""
        from shop import count_words, find, first_word
        suite = define_eval(target={"flow": "find"}, cases=[
            Case("ranked", variables={"q": "a"}, expected=[7],
                 expect=[mrr(), metric("words", count_words).at_most(2)]),
            Case("sorted", variables={"q": "b"}, expected="billing",
                 expect=[label(first_word).at_least(1)]),
        ])
    """)
    if is_remote:
        server = serve(apps=["shop"])
        project.env |= {"EVALGATE_URL": server.url, "EVALGATE_API_KEY": server.key}
    else:
        project.write("pyproject.toml", '[tool.evalgate]\napps = ["shop"]\n')
    assert values(project.gate(stored=True)) == {"ranked": [0.5, 3], "sorted": ["Billing"]}
    (project.root / "smoke_eval.py").unlink()

    done = project.cli("suites", "run", "flow:find")

    assert done.code == 1, done.output
    assert "expected words to be at most 2, but it is 3" in done.output
    assert "1/2 passed" in done.output


@pytest.mark.slow
def test_editing_the_graders_hides_no_fall_in_a_metric(project):
    source = """
        from evalgate import *

        NOW = {now}

        @flow("search")
        async def search(ctx, query):
            await ctx.score("own", 0.5 if NOW else 1)
            return ["x", "a"] if NOW else ["a"]

        def suite(name, graders, query="q", of="m"):
            cases = [Case(f"c{{n}}", variables={{"query": query}}, expected=["a"])
                     for n in range(12)]
            return define_eval(name=name, target=search, cases=cases, graders=graders,
                               thresholds=[mean(of).at_least(0.1)])

        rank = mrr(name="m")
        suites = [
            suite("added", [rank, *[no_error(), recall_at_k(2)] * NOW]),
            suite("bounded", [rank.at_least(0.1) if NOW else rank]),
            suite("scored", [no_error(), *[contains("a")] * NOW], of="own"),
            suite("another metric", [precision_at_k(1 + NOW, name="m")]),
            suite("another input", [rank], query=str(NOW)),
        ]
    """
    project.write("search_eval.py", source.format(now=0))
    project.cli("run", "--json", "main.json")
    project.write("search_eval.py", source.format(now=1))
    done = project.gate("--baseline", "main.json", "--regression", "significant")
    assert {each["name"]: each["status"] for each in done.report["suites"]} == {
        "added": "failed",
        "bounded": "failed",
        "scored": "failed",
        "another metric": "passed",
        "another input": "passed",
    }
