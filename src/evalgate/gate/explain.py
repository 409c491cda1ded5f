"""A comparison in words that need no statistics."""

from collections import Counter

from evalgate.gate.comparison import Comparison, MetricTest
from evalgate.gate.policy import Policy
from evalgate.schema.text import plural, shorten

_SAID = {
    ("case", "failed"): "broke",
    ("tag", "failed"): "dropped further than chance explains",
    ("case", "undecided"): "may have broken, which undecided runs leave open: run again",
    ("tag", "undecided"): "may have dropped, which undecided runs leave open: run again",
    ("case", "unconfirmed"): "may have broken, which only reruns would tell",
}


def comparison_sentence(comparison: Comparison, policy: Policy) -> str:
    if not comparison.pairs:
        unpaired = "No case can be paired with the baseline, so every miss blocks."
        if comparison.metrics:
            unpaired = "The graders have changed, so every miss blocks. Metrics are still compared."
        return " ".join([unpaired, *_metric_findings(comparison)])
    parts = [_movement(comparison)]
    if comparison.rule == "significant":
        parts.append(_finding(comparison, policy.alpha))
    elif comparison.too_small and (policy.regression == "significant" or comparison.worse):
        but = ", unless the case was reliable and passes again" * bool(comparison.suspects)
        parts.append(f"{_too_small(comparison)}, so any new miss blocks{but}.")
    elif len(comparison.regressed) > len(comparison.fallen):
        parts.append("Any new miss blocks.")
        if comparison.worse and comparison.p_value >= policy.alpha:
            parts.append("If these cases are flaky, use --regression significant.")
    elif not comparison.fallen and comparison.p_value < policy.alpha:
        parts.append("No case has a new miss; --regression significant tests such a drop.")
    parts += _narrower_findings(comparison)
    if fallen := len(comparison.fallen):
        parts.append(f"{plural(fallen, 'known failure')} fell further than chance explains.")
    if unknown := sum(pair.after.status == "undecided" for pair in comparison.pairs):
        parts.append(f"This leaves out {plural(unknown, 'undecided case')}.")
    if comparison.repeats_needed:
        parts.append(
            "The baseline has too few repeats to tell one broken case from a flaky one: it needs "
            f"--repeats {comparison.repeats_needed} or more."
        )
    return " ".join([*parts, *_metric_findings(comparison)])


def _narrower_findings(comparison: Comparison) -> list[str]:
    """Count the findings. Their names are users' text, which each report must escape."""
    counts: Counter[tuple[str, str]] = Counter(
        (each.kind, each.status) for each in comparison.findings
    )
    # An undecided suspect that never missed has no finding of its own.
    counts["case", "undecided"] += sum(
        each.state == "undecided" and not each.misses for each in comparison.suspects
    )
    parts = [
        f"{plural(count, kind)} {said}."
        for (kind, status), said in _SAID.items()
        if (count := counts[kind, status])
    ]
    if comparison.reruns:
        parts.append(f"It took {plural(comparison.reruns, 'rerun')} to check single cases.")
    if added := len(comparison.regraded):
        parts.append(f"{plural(added, 'case')} gained a grader, whose misses block.")
    return parts


def _metric_findings(comparison: Comparison) -> list[str]:
    parts = []
    changes = comparison.metrics.items()
    if worse := ", ".join(shorten(name) for name, change in changes if change.blocks):
        parts.append(f"The change in {worse} is worse than chance explains.")
    if unsure := ", ".join(shorten(name) for name, change in changes if change.undecided):
        parts.append(f"Whether {unsure} got worse depends on values that are missing.")
    return parts


def fall_sentence(test: MetricTest, alpha: float, adjusted: float, tests: int) -> str:
    """Say how a metric got worse, and that this is beyond chance or may be."""
    if test.change.undecided:
        return (
            f"{test.finding} Whether that is a real change at alpha {alpha:g} depends on the "
            "values that are missing: run again."
        )
    shared = f" ({_p(adjusted)} after allowing for {tests:,} tests)" if tests > 1 else ""
    return (
        f"{test.finding} With no real change, a result this bad comes up "
        f"{how_often(test.p_value)} ({_p(test.p_value)}), which is significant at alpha "
        f"{alpha:g}{shared}."
    )


def _movement(comparison: Comparison) -> str:
    paired = plural(len(comparison.pairs), "paired case")
    if not comparison.worse:
        return f"Of {paired}, none passes less often and {comparison.better:,} improved."
    return (
        f"Of {paired}, {comparison.worse:,} got worse and {comparison.better:,} improved"
        f"{_pass_rates(comparison)}; with no real change, a result this bad comes up "
        f"{how_often(comparison.p_value)} ({_p(comparison.p_value)})."
    )


def _pass_rates(comparison: Comparison) -> str:
    """Counts of cases mislead when the repeats differ: 1 of 1 to 4 of 5 is "worse"."""
    if all(pair.before.repeats == pair.after.repeats for pair in comparison.pairs):
        return ""
    tables = [pair.decided for pair in comparison.pairs]
    missed_before, before, missed_now, now = map(sum, zip(*tables, strict=True))
    if not (before and now):
        return ""
    old, new = 1 - missed_before / before, 1 - missed_now / now
    return f" ({old:.0%} of runs passed before, and {new:.0%} now)"


def _too_small(comparison: Comparison) -> str:
    can_drop = sum(pair.before.passes > 0 for pair in comparison.pairs)
    return (
        f"With {plural(can_drop, 'paired case')} that passed before, the suite is too small to "
        "tell a drop from noise"
    )


def _finding(comparison: Comparison, alpha: float) -> str:
    limit = f"alpha {alpha:g}"
    others = [plural(comparison.tested_suites, "suite")] * (comparison.tested_suites > 1)
    others += [plural(comparison.tested_metrics, "metric")] * (comparison.tested_metrics > 0)
    others += ["the added cases"] * comparison.has_added_cases
    if others:
        limit += f" ({_p(comparison.adjusted_p_value)} after allowing for {' and '.join(others)})"
    if comparison.significant:
        return f"That is a real drop at {limit}: look at the regressed cases."
    if comparison.significant is None:
        return f"Whether it is a real drop at {limit} depends on the undecided runs: run again."
    if comparison.level and comparison.level <= comparison.adjusted_p_value < alpha:
        limit += f", of which this test has {comparison.level:.3g}"
    others_block = any(each.status in ("failed", "undecided") for each in comparison.findings)
    subject = "For the suite as a whole that" if others_block else "That"
    finding = f"{subject} is within noise at {limit}." if comparison.worse else _no_drop(comparison)
    return f"{finding} {_too_small(comparison)}." if comparison.too_small else finding


def _no_drop(comparison: Comparison) -> str:
    """Claim no more than was compared."""
    if any(pair.unknown or pair.after.unjudged for pair in comparison.pairs):
        return "Some runs were not decided, so a drop in those would not show."
    if left_out := len(comparison.before) - len(comparison.pairs) - len(comparison.marked):
        return (
            f"A drop would not show in {plural(left_out, 'case')} that changed, or that the "
            "baseline did not decide."
        )
    is_all = not (comparison.metrics or comparison.regressed or comparison.removed)
    return "There is no drop." if is_all else "The paired cases pass as often as before, or more."


def how_often(chance: float) -> str:
    if chance < 1e-6:
        return "less than once in a million runs"
    if chance < 0.1:
        return f"about once in {round(1 / chance):,} runs"
    return f"in about {chance:.0%} of runs"


def _p(value: float) -> str:
    # Past this a float loses its digits, and then reads 0.
    if value < 1e-300:
        return "p < 1e-300"
    return f"p = {value:.{3 if value >= 0.1 else 4}g}"
