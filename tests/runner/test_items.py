"""The runner takes (case, repeat) items, and grades a finished run without running it again."""

import asyncio

from evalgate import Case, contains, define_eval
from evalgate.definitions.catalog import Catalog
from evalgate.runner.session import Session
from evalgate.runner.suite import Item, SuiteRunner
from evalgate.schema.run import Run


def run_items(items):
    asked = []

    def echo(word):
        asked.append(word)
        return word

    cases = [Case(word, variables={"word": word, "spare": 1}) for word in ("yes", "no")]
    suite = define_eval(target=echo, graders=[contains("yes")], cases=cases, repeats=3)
    plan = Session().plan(suite, suite.entries, Catalog())
    return asyncio.run(SuiteRunner(plan).run(items)), asked


def test_only_the_items_are_run():
    result, asked = run_items([Item(1, 2)])
    assert asked == ["no"]
    assert [[run.repeat for run in case.attempts] for case in result.cases] == [[], [2]]
    assert result.warnings == ["echo has no parameter for 'spare', so it never sees that"]


def test_a_finished_run_is_graded_without_the_target():
    result, asked = run_items([Item(1, run=Run("no", output="yes", text="yes"))])
    assert asked == []
    assert [outcome.passed for outcome in result.cases[1].attempts[0].outcomes] == [True]
