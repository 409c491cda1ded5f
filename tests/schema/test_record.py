"""A run survives the way to its record, through JSON, and back."""

import json
import subprocess
import sys
from dataclasses import fields

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalgate.schema.codec import decode, encode, restore
from evalgate.schema.refusals import Invalid
from evalgate.schema.results import CaseResult, Evidence, Outcome, RunResult, SuiteResult
from evalgate.schema.run import Expected, Run, Step, ToolCall, TurnRecord, Usage
from evalgate.schema.scores import Assertion, Score
from evalgate.schema.secrets import add_secrets
from evalgate.schema.thresholds import ThresholdSpec

text = st.text('a "\\\0é\ud800😀', max_size=4)
maybe_text = st.none() | text
count = st.integers(0, 10_000)
amount = st.floats(0, 1e6)
value = st.sampled_from([None, True, 0, -1.5, "", [], {}, [None, {"\ud800": [2**70]}]]) | text
an_object = st.dictionaries(text, value, max_size=2)


def few(items):
    return st.lists(items, max_size=2)


def every_field(cls, leaving_out=(), **strategies):
    """Fails when the class gains a field, so that the round trip keeps covering all of them."""
    assert {*strategies, *leaving_out} == {field.name for field in fields(cls)}
    return st.builds(cls, **strategies)


span = {
    "name": text,
    "id": maybe_text,
    "position": count,
    "output": value,
    "error": maybe_text,
    "started_ms": amount,
    "duration_ms": st.none() | amount,
}
usage = every_field(
    Usage,
    model=text,
    input_tokens=st.none() | count,
    output_tokens=st.none() | count,
    cost_usd=st.none() | amount,
)
turn = every_field(
    TurnRecord,
    ["output", "early_outcomes"],
    message=text,
    reply=text,
    reply_is_json=st.booleans(),
    simulated=st.booleans(),
    finished=st.booleans(),
    untraced=st.booleans(),
    expected=st.none() | st.just({"text": "a"}),
    duration_ms=amount,
    context_ids=st.none() | few(text),
    missed_calls=st.dictionaries(text, text, max_size=2),
    **dict.fromkeys(
        ("steps", "tool_calls", "usage", "context", "scores", "assertions"), few(st.integers(0, 2))
    ),
)
runs = every_field(
    Run,
    ["id", "text", "target_calls"],
    case_name=text,
    variables=an_object,
    messages=few(an_object),
    expectation=st.none()
    | every_field(
        Expected,
        text=maybe_text,
        json=value,
        facts=st.none() | few(text),
        any_of=st.none() | few(value),
    ),
    output=value,
    context=few(text),
    context_ids=st.none() | few(text),
    steps=few(
        every_field(
            Step, type=text, parent=maybe_text, input=value, memo=st.none() | an_object, **span
        )
    ),
    tool_calls=few(every_field(ToolCall, args=value, step=maybe_text, **span)),
    usage=few(usage),
    has_trace=st.booleans(),
    error=maybe_text,
    undecided=maybe_text,
    traceback=text,
    printed=text,
    started_at=amount,
    duration_ms=amount,
    app=maybe_text,
    scores=few(
        st.builds(Score, st.just("n"), amount, comment=maybe_text, step=maybe_text)
        | st.just(Score("tone", None, "warm", "categorical", source="llm-judge", run_id="run_1"))
    ),
    assertions=few(
        every_field(
            Assertion, name=text, fault=maybe_text, step=maybe_text, is_the_score=st.booleans()
        )
    ),
    next_step_calls=st.none() | few(st.builds(ToolCall, text, value)),
    missed_calls=st.dictionaries(text, text, max_size=2),
    transcript=few(an_object),
    prompts=few(an_object),
    turns=few(turn),
    session_id=st.none() | st.just("a-session"),
    simulator_usage=few(usage),
    unknown=st.dictionaries(text, text, max_size=2),
)
outcome = every_field(
    Outcome,
    ["sent_score", "inherits_severity", "met_an_outage"],
    grader_index=st.integers(0, 9),
    kind=text,
    label=text,
    severity=st.sampled_from(["gate", "soft"]),
    passed=st.booleans(),
    reasoning=text,
    crashed=st.booleans(),
    verdict=st.sampled_from([None, "pass", "fail", "insufficient_evidence"]),
    evidence=few(st.builds(Evidence, st.just("message"), count, text)).map(tuple),
    model=maybe_text,
    usage=few(usage).map(tuple),
    criteria_hash=maybe_text,
    turn=st.none() | st.integers(1, 3),
    name=text,
    value=st.none() | st.floats(-1e6, 1e6) | st.sampled_from(["fraud", "1", ""]),
) | st.builds(Outcome, st.integers(0, 9), text, text, st.just("gate"), st.booleans())


@pytest.mark.slow
@settings(max_examples=100, deadline=None, derandomize=True)
@given(runs, st.lists(outcome, max_size=3, unique_by=lambda each: each.grader_index), count)
def test_any_run_comes_back_from_its_json(run, outcomes, repeat):
    run.text = run.output if isinstance(run.output, str) else json.dumps(run.output)
    run.target_calls = 1 if len(run.usage) == 2 else None
    summary = RunResult.of(run, outcomes, repeat)
    record = summary.with_detail(run)
    sent = json.loads(json.dumps(encode(record)))

    for read in (
        decode(RunResult, sent),
        decode(RunResult, sent, request=False),
        restore(RunResult, sent),
    ):
        assert read == record
        assert read.to_run() == run
        assert encode(read) == sent
    assert restore(RunResult, encode(summary)) == summary


def test_a_run_keeps_the_values_of_its_own_scores_without_its_detail():
    scores = [
        Score("depth", 1),
        Score("depth", 0.5),
        Score("tone", None, "warm", "categorical"),
        Score("other", 1, run_id="run_1"),
    ]
    assert encode(RunResult.of(Run(scores=scores), []))["values"] == {"depth": 0.5}
    sent = {"case": "a", "output": "", "scores": [{"name": "depth", "value": 2}]}
    assert decode(RunResult, sent).values == {"depth": 2}


def test_thresholds_and_ranges_come_back_and_are_written_only_when_set():
    spec = ThresholdSpec("recall", label="fraud", tag="eu", at_least=1, severity="soft")
    case = CaseResult("a", "f", expected_label="fraud", measures=("label", "mrr"))
    suite = SuiteResult("s", "flow", [case], thresholds=[spec], ranges={"mrr": (0, None)})
    sent = json.loads(json.dumps(encode(suite)))

    for read in (decode(SuiteResult, sent, request=False), restore(SuiteResult, sent)):
        assert read == suite
        assert read.thresholds[0].text == 'recall("fraud", tag="eu").at_least(1)'
    plain = encode(SuiteResult("s", "flow", [CaseResult("a", "f")]))
    assert {*plain, *plain["cases"][0]}.isdisjoint(
        {"thresholds", "ranges", "calibration", "measures", "expectedLabel"}
    )


def test_a_secret_is_masked_in_every_part_of_the_detail():
    secret = "record-secret-0123456789"
    add_secrets({secret: "RECORD_KEY"})
    run = Run(
        secret,
        {secret: secret},
        [{"content": secret}],
        Expected(text=secret),
        text=secret,
        context=[secret],
        context_ids=[secret],
        steps=[Step(secret, secret, secret, 0, secret, secret, secret, memo={"a": secret})],
        tool_calls=[ToolCall(secret, secret, secret, step=secret)],
        usage=[Usage(secret, 1, 1)],
        app=secret,
        scores=[Score(secret, 1, secret, comment=secret, step=secret)],
        assertions=[Assertion(secret, secret, secret, True)],
        next_step_calls=[ToolCall(secret, secret)],
        missed_calls={secret: secret},
        transcript=[{"content": secret}],
        turns=[
            TurnRecord(secret, secret, expected={"text": secret}, finished=True, tool_calls=[0])
        ],
        simulator_usage=[Usage(secret, 1, 1)],
        error="it broke",
    )

    assert secret not in json.dumps(encode(RunResult.of(run, []).with_detail(run)))


@pytest.mark.parametrize(
    ("sent", "message"),
    [
        ({}, "case: Field required"),
        ({"case": "a", "tokens": 2**31}, "tokens: .*less than or equal to 2147483647"),
        ({"case": "a", "tokens": -1}, "tokens: .*greater than or equal to 0"),
        ({"case": "a", "values": {"depth": True}}, "values.depth: .*valid number"),
        ({"case": "a", "values": {"depth": "0.5"}}, "values.depth: .*valid number"),
        ({"case": "a", "values": {"depth": 1e101}}, "values.depth: .*less than"),
        ({"case": "a", "hasTrace": "yes"}, "hasTrace: .*boolean"),
        ({"case": "a", "steps": [{"name": "s", "inptu": 1}]}, r"steps\[0\].inptu: unknown.*input"),
        ({"case": "a", "scores": [{"name": "s"}]}, r"scores\[0\]: .*needs a value"),
    ],
)
def test_a_bad_result_is_refused_with_its_path(sent, message):
    with pytest.raises(Invalid, match=message):
        decode(RunResult, sent)


def test_writing_and_restoring_need_no_pydantic():
    code = (
        "import sys; from evalgate.schema.codec import RunResult, encode, restore; "
        "restore(RunResult, encode(RunResult())); sys.exit('pydantic' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
