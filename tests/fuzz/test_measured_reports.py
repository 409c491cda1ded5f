"""A damaged report with metrics, or a damaged shard's, is refused or gives a whole verdict."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from support.mutations import changed, encoded, fuzz
from support.project import Project

from evalgate.gate.verdict import Policy, decide
from evalgate.pipeline.baseline import baseline_from_file
from evalgate.pipeline.merge import merge_reports
from evalgate.reports.html import render_html
from evalgate.reports.json_reader import read_report
from evalgate.reports.json_report import render_json
from evalgate.reports.junit import render_junit
from evalgate.reports.markdown import render_markdown
from evalgate.schema.errors import ConfigError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds `whole.json`, and the same run as `1.json` and `2.json`."""
    project = Project(tmp_path_factory.mktemp("measured"))
    shutil.copy(Path(__file__).with_name("measured_suite.py"), project.root / "measured_eval.py")
    for name, flags in {"whole": (), 1: ("--shard", "1/2"), 2: ("--shard", "2/2")}.items():
        done = project.cli("run", "--virtual", "--json", f"{name}.json", *flags)
        assert done.code == 0, done.output
    return project.root


def reported(results, policy):
    verdict = decide(results, policy)
    assert json.loads(render_json(verdict))["exitCode"] == verdict.exit_code
    for render in (render_junit, render_markdown, render_html):
        assert render(verdict, "evalgate run")
    return verdict


def test_as_the_head_and_as_the_baseline(folder):
    whole, path = str(folder / "whole.json"), folder / "changed.json"
    sound = read_report(whole, "head report").results
    significant = Policy(baseline=baseline_from_file(whole), regression="significant")
    assert reported(sound, significant).exit_code == 0

    @settings(fuzz, max_examples=500)
    @given(changed(json.loads(Path(whole).read_bytes())).map(encoded))
    def compare(content):
        path.write_bytes(content)
        with suppress(ConfigError):
            reported(read_report(str(path), "head report").results, significant)
            decide(sound, Policy(baseline=baseline_from_file(str(path)), regression="significant"))

    compare()


def test_shards(folder):
    paths = [folder / "1.json", folder / "2.json"]
    shards = [json.loads(path.read_bytes()) for path in paths]

    def cases_merged():
        verdict = reported(*merge_reports([*map(str, paths)]).under(Policy()))
        return sum(len(suite.cases) for suite in verdict.suites)

    everything = cases_merged()

    @settings(fuzz, max_examples=500)
    @given(changed(dict(enumerate(shards))))
    def merge(damaged):
        for number, path in enumerate(paths):
            path.write_bytes(encoded(damaged.get(number)))
        with suppress(ConfigError):
            assert cases_merged() == everything, "a case was lost"

    merge()
