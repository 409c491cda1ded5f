"""Any sharding, merged through its JSON reports, gives the verdict of the unsharded run."""

import json
import random
from collections import Counter
from copy import deepcopy
from dataclasses import replace

import pytest
from support.results import suite as lettered

from evalgate.gate.confirm import cases_to_rerun
from evalgate.gate.verdict import Baseline, Policy, decide
from evalgate.pipeline.baseline import baseline_from_file
from evalgate.pipeline.merge import merge_reports
from evalgate.pipeline.shard import split_suites
from evalgate.reports.json_report import render_json
from evalgate.reports.junit import render_junit
from evalgate.schema.errors import ConfigError, ExitCode
from evalgate.schema.results import (
    CaseResult,
    Outcome,
    Problem,
    Results,
    RunResult,
    Shard,
    SuiteResult,
)
from evalgate.schema.shards import parse_shard, shard_of
from evalgate.schema.thresholds import ThresholdSpec

THRESHOLDS = [
    ThresholdSpec("mean", "m", at_least=0.6),
    ThresholdSpec("mean", "m", tag="rare", at_least=0.4, severity="soft"),
    ThresholdSpec("percentile", "m", p=90, at_most=0.97),
    ThresholdSpec("percentile", "latency_ms", p=50, at_most=8),
    ThresholdSpec("pass_rate", tag="rare", at_least=0.9),
    ThresholdSpec("pass_rate", at_most=0.95),
    ThresholdSpec("accuracy", at_least=0.7),
    ThresholdSpec("recall", label="b", at_least=0.6),
    ThresholdSpec("f1", at_least=0.5),
    ThresholdSpec("kappa", at_least=0.2),
]


class World:
    """Suites whose every run is fixed by the seed, the case and the repeat, in any shard."""

    def __init__(self, seed):
        self.seed, chance = seed, random.Random(seed)
        self.trouble = {kind: chance.choice([0, 0, 0, 0.05, 0.6]) for kind in "EUA"}
        self.flaky, self.broken = (chance.choice([0, 0, 0.08, 0.7]) for _ in range(2))
        self.suites = [self._suite(chance, f"flow:s{n}") for n in range(chance.randint(1, 2))]
        self.policy = Policy(
            strict=chance.random() < 0.2,
            require_verdicts=chance.random() < 0.1,
            regression=chance.choice(["any", "significant", "significant"]),
            confirm=chance.random() < 0.8,
        )
        if chance.random() < 0.65:
            repeats = chance.choice([1, 5, 5])
            before = [replace(s, repeats=repeats, min_passes=None) for s in deepcopy(self.suites)]
            if chance.random() < 0.05:
                before.append(self._suite(chance, "flow:gone"))
            for suite in before:
                suite.cases = suite.cases[:1] + [
                    c for c in suite.cases[1:] if chance.random() < 0.97
                ]
                self._fill(suite, "before")
            self.policy = replace(self.policy, baseline=Baseline(before, self.policy.strict, "b"))

    def _suite(self, chance, name):
        cases = [
            CaseResult(
                f"case {self.seed}.{at}",
                f"{name} {at}",
                tags=("rare",) if at % 3 == 0 else (),
                added=at > 1 and chance.random() < 0.05,
                expected_label="ab"[at % 2],
                measures=("m", "label"),
                input_fingerprint=f"input {name} {at}",
                grader_keys=("judge", "soft", "m", "label"),
                known_failure="not yet" if chance.random() < 0.08 else None,
            )
            for at in range(chance.choice([2, 5, 12, 24]))
        ]
        repeats = chance.choice([1, 1, 1, 3])
        return SuiteResult(
            name,
            "flow",
            cases,
            "a_eval.py",
            min_score=chance.choice([1.0, 1.0, 0.8, 0.5, 0.0]),
            repeats=repeats,
            min_passes=chance.choice([None, 2]) if repeats > 1 else None,
            thresholds=chance.sample(THRESHOLDS, chance.choice([0, 0, 1, 2])),
            ranges={"m": (0, 1)},
        )

    def _fill(self, suite, when):
        for case in suite.cases:
            case.attempts = [self._run(case, n, when) for n in range(suite.repeats)]

    def _run(self, case, repeat, when):
        nature = random.Random(f"{self.seed} {case.fingerprint}")
        rate = 0.6 if nature.random() < self.flaky else 0.3 if case.known_failure else 1
        if when == "now" and nature.random() < self.broken:
            rate = 0
        chance = random.Random(f"{self.seed} {case.fingerprint} {when} {repeat}")
        met = {k for k, p in self.trouble.items() if chance.random() < p * (when == "now" or 0.05)}
        if "E" in met and chance.random() < 0.3:
            return RunResult(error="KeyError: 'id'", traceback="bot.py:3 in triage", printed="hi")
        if "U" in met and chance.random() < 0.3:
            return RunResult(undecided="the index is down")
        good = chance.random() < rate
        ruling = "insufficient_evidence" if "A" in met else "pass" if good else "fail"
        value = round(chance.uniform(0.6, 1) if good else chance.uniform(0, 0.6), 3)
        label = case.expected_label if good else chance.choice("abc")
        outcomes = [
            Outcome(0, "ai", "judge()", "gate", ruling == "pass", "why", verdict=ruling),
            Outcome(1, "contains", "contains()", "soft", chance.random() < 0.98),
            Outcome(2, "metric", "m", "gate", True, name="m", value=value),
            Outcome(3, "label", "label", "gate", True, name="label", value=label),
        ]
        return RunResult(outcomes, "output", duration_ms=chance.randint(1, 10))

    def run(self, index=None, count=None, policy=None):
        policy, results = policy or self.policy, Results(deepcopy(self.suites))
        if count:
            as_shard(results, index, count)
            results.split.compared = policy.baseline is not None
            results.split.confirm = self.policy.confirm
        for suite in results.suites:
            self._fill(suite, "now")
        while due := cases_to_rerun(results, policy):
            for at, place, _ in due:
                case = results.suites[at].cases[place]
                case.reruns.append(self._run(case, len(case.runs), "now"))
        return decide(results, policy)


def as_shard(results, index, count, **setup):
    results.split = split_suites(results.suites, index, count, setup)
    results.suites = [suite for suite in results.suites if suite.cases]
    results.shard = Shard(index, count, json.dumps(setup))
    return results


def save(folder, verdicts):
    paths = [folder / f"shard-{at}.json" for at in range(1, len(verdicts) + 1)]
    for path, verdict in zip(paths, verdicts, strict=True):
        path.write_bytes(render_json(verdict))
    return [*map(str, paths)]


def merged(paths, policy):
    return decide(*merge_reports(paths).under(policy))


def has_spared_reruns(verdict):
    """Whether so many cases dropped together that the whole run did not rerun them."""
    comparisons = [suite.comparison for suite in verdict.suites if suite.comparison]
    return any(suspect.in_a_drop for each in comparisons for suspect in each.suspects)


def check_sharding(seed, folder):
    world, chance = World(seed), random.Random(-seed)
    whole, count = world.run(), chance.choice([1, 2, 2, 3, 7])
    shards = [world.run(index, count) for index in range(1, count + 1)]
    paths = save(folder, shards)
    chance.shuffle(paths)
    if whole.exit_code == ExitCode.MISCONFIGURED:
        assert {shard.exit_code for shard in shards} == {whole.exit_code}, seed
        return whole, shards
    verdict = merged(paths, world.policy)
    assert verdict.exit_code == whole.exit_code, seed
    assert [s.status for s in verdict.suites] == [s.status for s in whole.suites], seed
    if not has_spared_reruns(whole):
        assert json.loads(render_json(verdict)) == json.loads(render_json(whole)), seed
        assert render_junit(verdict, "run") == render_junit(whole, "run"), seed
    for shard in shards:
        allowed = {0: {0}, 1: {0, 1, 3}, 3: {0, 3}}[whole.exit_code]
        assert shard.exit_code in allowed, seed
        junit = render_junit(shard, "run")
        assert b"the merge decides" in junit
        assert (b"<failure" in junit or b"<error" in junit) == (shard.exit_code != 0), seed
    if world.policy.baseline:
        # Shards that had no baseline did no reruns.
        alone = replace(world.policy, baseline=None)
        paths = save(folder, [world.run(index, count, alone) for index in range(1, count + 1)])
        assert merged(paths, world.policy).exit_code in (whole.exit_code, 3), seed
    return whole, shards


@pytest.mark.parametrize("seeds", [range(14), pytest.param(range(14, 330), marks=pytest.mark.slow)])
def test_any_sharding_gives_the_unsharded_verdict(seeds, tmp_path):
    seen = Counter()
    for seed in seeds:
        whole, shards = check_sharding(seed, tmp_path)
        seen[whole.exit_code, max(shard.exit_code for shard in shards)] += 1
        seen["broken"] += any(s.comparison and s.comparison.broken for s in whole.suites)
        seen["threshold"] += any(t.blocking for s in whole.suites for t in s.thresholds)
    kinds = [(0, 0), (1, 1), "threshold"] + [(1, 0), (3, 3), (3, 0), "broken"] * (len(seeds) > 100)
    assert all(seen[kind] for kind in kinds), seen


def shard_verdict(suite, index, count, policy=None, problems=(), **setup):
    results = as_shard(Results([deepcopy(suite)], [*problems]), index, count, **setup)
    for case in results.split.whole[0].cases:
        if shard_of(case.name, count) != index:
            case.attempts = []
    return decide(results, policy or Policy())


def missing_in_first(letter, misses, **fields):
    """Twenty cases that pass, but for so many of the first of two shards."""
    own = [at for at in range(20) if shard_of(f"case {at}", 2) == 1][:misses]
    assert len(own) == misses
    return replace(lettered([letter if at in own else "P" for at in range(20)]), **fields)


@pytest.mark.parametrize(
    ("letter", "misses", "fields", "code"),
    [
        ("F", 1, {}, 1),
        ("U", 1, {}, 3),
        ("F", 4, {"min_score": 0.8}, 0),
        ("U", 4, {"min_score": 0.8}, 0),
        ("F", 5, {"min_score": 0.8}, 1),
        ("U", 5, {"min_score": 0.8}, 3),
        ("F", 2, {"min_score": 0, "thresholds": [ThresholdSpec("pass_rate", at_least=0.9)]}, 0),
        ("F", 3, {"min_score": 0, "thresholds": [ThresholdSpec("pass_rate", at_least=0.9)]}, 1),
    ],
)
def test_a_shard_blocks_once_the_others_could_not_make_up_for_it(letter, misses, fields, code):
    suite = missing_in_first(letter, misses, **fields)
    assert [shard_verdict(suite, index, 2).exit_code for index in (1, 2)] == [code, 0]


def test_a_shard_blocks_on_a_new_miss_and_not_on_one_that_the_baseline_had():
    policy = Policy(baseline=Baseline([missing_in_first("F", 1)], False, "main"))
    codes = [shard_verdict(missing_in_first("F", n), 1, 2, policy).exit_code for n in (1, 2)]
    assert codes == [0, 1]


def test_a_case_stays_in_its_shard():
    assert [shard_of(name, 4) for name in ("refund", "billing", "é", "\ud800")] == [2, 2, 1, 1]
    sizes = Counter(shard_of(f"case {at}", 4) for at in range(2000))
    assert sorted(sizes) == [1, 2, 3, 4]
    assert min(sizes.values()) > 450


@pytest.mark.parametrize("typed", ["", "0/2", "3/2", "1/0", "1", "1/2/3", "-1/2", "a/b", "1/1001"])
def test_a_bad_shard_is_refused(typed):
    with pytest.raises(ConfigError, match="--shard must be I/N"):
        parse_shard(typed)


def test_merge_names_each_report_that_does_not_belong(tmp_path):
    suite = lettered("P" * 12)
    lost = Problem("The key is missing.")
    verdicts = [shard_verdict(suite, index, 3) for index in (1, 2, 3)]
    verdicts += [
        shard_verdict(suite, 3, 4),
        shard_verdict(suite, 3, 3, **{"--model": "openai:big"}),
        shard_verdict(suite, 3, 3, cases="other"),
        shard_verdict(suite, 3, 3, Policy(strict=True)),
        decide(Results([suite]), Policy()),
        shard_verdict(suite, 3, 3, problems=[lost]),
        replace(verdicts[2], exit_code=ExitCode.INTERRUPTED),
        replace(verdicts[2], suites=[]),
    ]
    one, two, three, *wrong = save(tmp_path, verdicts)
    causes = [
        "the number of shards differs",
        "--model is openai:big in it, and not set in the other",
        "its cases or their graders differ",
        "its selection or policy differs",
        "is not a shard's",
        "did not finish. Its error: The key is missing.",
        "its run was interrupted",
        "is truncated or edited",
    ]
    for path, cause in zip(wrong, causes, strict=True):
        with pytest.raises(ConfigError) as refusal:
            merge_reports([path, one, two])
        assert cause in str(refusal.value)
        assert path in str(refusal.value)
    with pytest.raises(ConfigError, match="Shard 2/3 is missing"):
        merge_reports([one, three])
    with pytest.raises(ConfigError, match="Shard 2/3 is repeated"):
        merge_reports([one, two, two, three])
    with pytest.raises(ConfigError, match="is only shard 1/3 of a run"):
        baseline_from_file(one)


def test_merge_keeps_a_shards_outage_and_asks_for_its_baseline(tmp_path):
    suite, down = lettered("P" * 6), Problem("The store is full.", None, ExitCode.UNDECIDED)
    verdicts = [shard_verdict(suite, 1, 2), shard_verdict(suite, 2, 2, problems=[down])]
    verdict = merged(save(tmp_path, verdicts), Policy())
    assert verdict.exit_code == 3
    assert "shard 2/2" in verdict.problems[0].message
    verdicts[0].split.compared = True
    with pytest.raises(ConfigError, match="Give merge the same --baseline"):
        merged(save(tmp_path, verdicts), Policy())
