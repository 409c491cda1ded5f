"""A YAML suite is the suite that Python would define, or an error with its line."""

import importlib
import re

import pytest

import evalgate as eg
from evalgate import Case, DefinitionError

HEAD = 'target: {python: "helpdesk:triage"}\n'
CASES = "cases: [{name: a, message: Hi, expect: [no_error]}]\n"
CASE = Case("a", variables={"message": "Hi"}, expect=[eg.no_error()])
PLAIN = """\
name: triage
target: {python: "helpdesk:triage"}
graders: [no_error, {contains: ticket}]
cases:
  - name: é
    message: I was charged twice
"""


def test_every_key_gives_the_hash_of_the_python_suite(load, project):
    project.write("more.csv", "ID,Text,Team\nrow,Hello,a\n")
    suite = load("""
        name: triage
        target: {python: "helpdesk:triage"}
        graders:
          - no_error
          - {judge: Is polite., soft: true}
          - {metric: {name: size, fn: "helpdesk:words"}, at_most: 50}
        thresholds:
          - {pass_rate: {tag: billing}, at_least: 1}
          - {mean: size, at_most: 20, soft: true}
          - percentile: {name: latency_ms, p: 95, at_most: 2000}
          - {percentile: [size, 50], atLeast: 1, tag: billing}
          - {measure: mean, name: tokens, atMost: 9}
          - pass_rate:
            at_least: 0.5
        variants: {short: {model: "openai:small", variables: {style: short}}}
        minScore: 0.5
        repeats: 3
        min_passes: 2
        timeout: 7
        concurrency: 2
        virtual: true
        recorded_tool_mode: continue
        recorded_tool_unmatched_policy: stub
        around_case: helpdesk:fresh
        cases:
          - name: flat
            message: no
            day: 2026-01-02
            tags: billing
            expected: x
            known_failure: misreads dates
            expect: {check: "helpdesk.py:is_short"}
          - load_cases: {path: more.csv, name: ID, expected: Team, variables: {message: Text}}
          - name: exact
            message: Hi
            variables: {expected: 1, answer: 2}
            expected: {facts: [one]}
            tool_mocks: [{toolName: look_up, output: found}]
          - name: talk
            turns:
              - {message: One, expect: [{check: "helpdesk:is_short"}]}
              - Two
            user: {goal: Leave., max_turns: 3}
    """)
    app = importlib.import_module("helpdesk")
    twin = eg.define_eval(
        name="triage",
        target=app.triage,
        graders=[
            eg.no_error(),
            eg.judge("Is polite.").soft(),
            eg.metric("size", app.words).at_most(50),
        ],
        thresholds=[
            eg.pass_rate(tag="billing").at_least(1),
            eg.mean("size").at_most(20).soft(),
            eg.percentile("latency_ms", 95).at_most(2000),
            eg.percentile("size", 50, tag="billing").at_least(1),
            eg.mean("tokens").at_most(9),
            eg.pass_rate().at_least(0.5),
        ],
        variants={"short": {"model": "openai:small", "variables": {"style": "short"}}},
        min_score=0.5,
        repeats=3,
        min_passes=2,
        recorded_tool_mode="continue",
        recorded_tool_unmatched_policy="stub",
        cases=[
            Case(
                "flat",
                variables={"message": "no", "day": "2026-01-02"},
                tags=["billing"],
                expected="x",
                known_failure="misreads dates",
                expect=[eg.check(app.is_short)],
            ),
            Case("row", variables={"message": "Hello"}, expected="a"),
            Case(
                "exact",
                variables={"message": "Hi", "expected": 1, "answer": 2},
                expected=eg.Expected(facts=["one"]),
                tool_mocks=[{"toolName": "look_up", "output": "found"}],
            ),
            Case(
                "talk",
                turns=[eg.Turn("One", expect=[eg.check(app.is_short)]), "Two"],
                user=eg.simulated_user("Leave.", max_turns=3),
            ),
        ],
    )
    assert suite.definition == twin.definition | {"virtual": True}
    assert suite.content_hash == twin.content_hash
    assert (suite.timeout, suite.concurrency, suite.around_case) == (7, 2, app.fresh)
    assert suite.cases[0].expect[0].fn is suite.cases[3].turns[0].expect[0].fn is app.is_short
    assert [case.source.line for case in suite.cases] == [27, 2, 35, 40]
    assert [spec.line for spec in suite.thresholds] == [9, 10, 11, 12, 13, 14]


def test_a_calibration(load):
    suite = load("""
        name: tone
        grader: {judge: Is polite.}
        thresholds: [{kappa: {}, at_least: 0.6}, {recall: fail, at_least: 0.9}]
        cases: [{name: a, output: Thanks, expected: yes}, {name: b, output: Go, expected: false}]
    """)
    labels = (("a", "Thanks", "pass"), ("b", "Go", "fail"))
    twin = eg.define_calibration(
        name="tone",
        grader=eg.judge("Is polite."),
        thresholds=[eg.kappa().at_least(0.6), eg.recall("fail").at_least(0.9)],
        cases=[Case(name, variables={"output": o}, expected=e) for name, o, e in labels],
    )
    assert suite.content_hash == twin.content_hash


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ('{python: "helpdesk:desk"}', "flow:desk"),
        ("{flow: desk}", "flow:desk"),
        ("{agent: desk}", "agent:desk"),
        ('{http: "http://127.0.0.1:9/chat"}', "flow:triage"),
        ('{http: {name: api, url: "http://127.0.0.1:9", body: "helpdesk:request"}}', "flow:api"),
        ("{command: [sleep, 1.10]}", "flow:triage"),
        ("""{command: "sh -c 'cat | cat'"}""", "flow:triage"),
    ],
)
def test_targets_and_their_names(load, target, name):
    assert load(f"target: {target}\n{CASES}").name == name


def test_defined_agents_and_flows_are_those_of_python(load):
    agent = '{agent: {model: "openai:m", systemPrompt: Help., tools: ["helpdesk:look_up", other]}}'
    steps = '[{type: tool-call, config: {tool: "helpdesk:look_up", args: {order: "{{message}}"}}}]'
    built = [load(f"target: {t}\n{CASES}").target for t in (agent, f"{{flow: {{steps: {steps}}}}}")]
    look_up = importlib.import_module("helpdesk").look_up
    step = {"type": "tool-call", "tool": look_up, "args": {"order": "{{message}}"}}
    tools = [look_up, "other"]
    twins = [
        eg.define_agent(name="triage", model="openai:m", system_prompt="Help.", tools=tools),
        eg.define_flow(name="triage", steps=[step]),
    ]
    assert [each.definition for each in built] == [each.definition for each in twins]


def test_a_number_as_a_name_is_kept_as_typed(load):
    suite = load(f"name: 2.0\n{HEAD}graders: no_error\ncases: [{{name: 1.10}}, {{name: 1.1}}]")
    assert [suite.name, *(case.name for case in suite.cases)] == ["2.0", "1.10", "1.1"]


def test_paths_start_at_the_suite_and_may_be_patterns(load, project):
    for name in "ba":
        project.write(f"evals/{name}.yaml", f"- {{name: {name}, message: Hi}}")
    head = f"{HEAD}graders: no_error\ncases: "
    for cases, names in [("a.yaml", "a"), ("{path: b.yaml}", "b"), ("['*.yaml']", "ab")]:
        assert [case.name for case in load(head + cases, "evals/x.eval.yaml").cases] == [*names]


def test_a_case_file_cannot_name_python(load, project):
    project.write("trap.py", "open('ran', 'w')\ndef check(run): return True")
    project.write("cases.yaml", "- {message: Hi, expect: [{check: 'trap:check'}]}")
    with pytest.raises(DefinitionError, match=r"triage\.eval\.yaml:2: .*cases\.yaml:1: "):
        load(f"{HEAD}cases: cases.yaml")
    assert not (project.root / "ran").exists()


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN.encode("utf-8-sig"),
        PLAIN.replace("\n", "\r\n").encode(),
        f"%YAML 1.2\n---\n{PLAIN}...\n",
        f"# yaml-language-server: $schema=x.json\n$schema: x.json\n{PLAIN}---\n",
        PLAIN.replace("\n  ", "\n").replace("twice", "twice  # 2 times"),
        PLAIN.replace("I was charged twice", ">-\n      I was\n      charged twice"),
        "shared: {usual: &usual [no_error, {kind: contains, value: ticket}]}\nx-note: mine\n"
        + re.sub("graders: .*", "graders: *usual", PLAIN),
    ],
)
def test_other_ways_to_save_it_give_the_same_suite(load, saved):
    assert load(saved).content_hash == load(PLAIN).content_hash


def case(lines):
    return f"{HEAD}graders: [no_error]\ncases:\n  - name: a\n    " + "\n    ".join(lines)


def threshold(text):
    return f"{HEAD}{CASES}thresholds:\n  - {text}"


BOMB = "x-0: &a0 [x]\n" + "".join(f"x-{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 30))
FAULTS = [
    ("", None, "is empty"),
    ("- {name: a}", 1, "it has no target"),
    ("prompts: [a]\nproviders: [echo]", 1, "evalgate import promptfoo"),
    (PLAIN.encode("utf-16"), 1, "not UTF-8"),
    (f"```yaml\n{PLAIN}```\n", 1, "code fence"),
    (PLAIN.replace("  - ", "\t- "), 5, "Indent with spaces"),
    (PLAIN.replace("    m", "\xa0\xa0\xa0\xa0m"), 6, "no-break space"),
    (PLAIN + "graders: []", 7, "given twice"),
    (BOMB + PLAIN, 9, "once aliases are expanded"),
    (PLAIN + "timeout: !!python/name:os.system", 7, "is not supported"),
    (PLAIN.replace("target", "traget"), 2, "Did you mean 'target'"),
    (PLAIN.replace("graders", "grader"), 3, "Did you mean 'graders'"),
    (PLAIN + "    expect: [{llm-rubric: Is polite.}]", 7, "Did you mean 'judge'"),
    (PLAIN.partition("cases:")[0] + "cases: file://rows.csv", 4, "without file://"),
    (PLAIN.replace("graders:", "checks: &unused"), 3, "unknown key 'checks'"),
    (PLAIN + "min_score: 1\nminScore: 1", 8, "two spellings"),
    (PLAIN + "virtual: yes", 7, "Write true or false"),
    (PLAIN + "timeout: 30s", 7, "no quotes or unit"),
    (PLAIN + "variants:\n  a:\n    modle: x", 9, "Did you mean 'model'"),
    (HEAD, 1, "'cases' is missing"),
    (HEAD + "cases:", 2, "'cases' is empty"),
    (HEAD + "cases: []", 2, "no cases"),
    (HEAD + "cases:\n  name: a", 2, "with a dash"),
    (HEAD + "cases:\n  - none.csv", 3, "no such file"),
    (HEAD + "cases: '*.csv'", 2, "no case file matches"),
    (HEAD + "cases:\n  - {path: a.csv}", 3, "could be a case file"),
    (HEAD + "cases:\n  - {name: a}", 3, "Add `expect` to it or `graders`"),
    (PLAIN.replace("contains", "contians"), 3, "Did you mean 'contains'"),
    (PLAIN.replace("ticket", "“ticket”"), 3, "curly quotes"),
    (case(["message: Refund order #1002"]), 5, "read as a comment"),
    (case(["variables: {message: Hello, world}"]), 5, '"world" has no value'),
    (case([r'expect: [{regex: "\bno\b"}]']), 5, "backspace"),
    (case([r'expect: [{regex: "\d"}]']), 5, "single quotes"),
    (case(["message: Hi", "expcet: [no_error]"]), 6, "Did you mean 'expect'"),
    (case(["message: Hi", "expect:", "  - no_error", "  - regex: '('"]), 8, "pattern"),
    (case(["variables: {a: 1}", "tag: x"]), 6, "Did you mean 'tags'"),
    (case(["variables:", "  expect: [{contains: a}]"]), 6, "Move it out"),
    (case(["message: Hi", "contains: a"]), 6, "is a grader"),
    (case(["expect:", "length: {max_chars: 3}"]), 6, "is a grader"),
    (case(["message: |", "  Hi", "  expect: [{contains: a}]"]), 5, "inside its text"),
    (case(["thresholds: []"]), 5, "a key of the suite"),
    (case(["turns:", "  - Hi", "  - mesage: Bye"]), 7, "Did you mean 'message'"),
    (case(["expect: [matches_expected]"]), 4, "expected"),
    (case([]) + "\n  - name: a", 6, "two cases are named"),
    (threshold("{pass_rat: {}, at_least: 1}"), 4, "Did you mean 'pass_rate'"),
    (threshold("{pass_rate: 0.9}"), 4, "at_least: 0.9"),
    (threshold("{pass_rate: {}}"), 4, "no bound"),
    (threshold("{pass_rate: {}, at_least: 90%}"), 4, "no quotes or unit"),
    (threshold("pass_rate: {}\n    at_leats: 1"), 5, "Did you mean 'at_least'"),
    (threshold("at_least: 1\n    pass_rate: {tag: none}"), 5, "no case has the tag"),
    (threshold("pass_rate: {}\n    at_least: 1\n    mean: tokens"), 6, "two thresholds"),
    (threshold("pass_rate"), 4, "a figure and a bound"),
    ("target: helpdesk:triage\n" + CASES, 1, "target must be one of"),
    ("target: {pyton: x}\n" + CASES, 1, "Did you mean 'python'"),
    ("target: {python: helpdesk.triage}\n" + CASES, 1, '"module:function"'),
    ("target: {python: 'helpdsk:triage'}\n" + CASES, 1, "Did you mean 'helpdesk'"),
    ("target: {python: 'helpdesk:triag'}\n" + CASES, 1, "Did you mean 'triage'"),
    ("target: {python: 'helpdesk:LIMIT'}\n" + CASES, 1, "not a function"),
    ("target:\n  agent:\n  model: x\n" + CASES, 3, "Indent it under 'agent'"),
    ("target:\n  agent:\n    model: x\n    temperature: hot\n" + CASES, 4, "temperature must"),
    ("target: {command: cat}\ngraders: [3]\n" + CASES, 2, "such as {contains: refund}"),
    ("target: {command: cat}\ncases: [{message: a, expect: b}]\n", 2, "[{contains: refund}]"),
    ("target:\n  http:\n    url: x\n    headers: {A: Bearer $KEY}\n" + CASES, 4, "${NAME}"),
    ("target: {command: cat | cat}\n" + CASES, 1, "no shell"),
]


@pytest.mark.parametrize(("text", "line", "cause"), FAULTS, ids=[each[2] for each in FAULTS])
def test_a_fault_is_named_with_its_line(load, project, text, line, cause):
    with pytest.raises(DefinitionError) as raised:
        load(text)
    place = f"{project.root / 'triage.eval.yaml'}{f':{line}' if line else ''}: "
    assert str(raised.value).startswith(place)
    assert cause in str(raised.value)
    assert str(raised.value).count("triage.eval.yaml:") == 1
