"""`client.runs`, `.datasets`, `.workflows` and `.events`."""

import subprocess
import sys

import pytest

from evalgate import Client, DefinitionError

SCRIPT = """
from evalgate import Client, NotFound

with Client() as client:
    run = client.runs.wait(client.workflows.trigger("default", "answer", {"q": "sum"}).run_id)
    assert (run.status, run.result) == ("succeeded", "4")
    assert [step.name for step in client.runs.steps(run.id)] == ["look up", "draft"]
    [started] = client.events.send("asked", {"q": "unknown"}).triggered
    assert client.runs.wait(started.run_id).status == "failed"

    client.runs.score(run.id, "review", 0, comment="Curt")
    assert {score.name: score.value for score in client.runs.scores(run.id)}["review"] == 0
    assert [each.id for each in client.runs.list(score_name="review", max_score=0).runs] == [run.id]

    fork = client.runs.wait(client.runs.fork(run.id, "draft", prompt="Another").id)
    assert client.runs.compare(run.id, fork.id).scores[0].delta == 3
    assert [each.id for each in client.runs.list_all(limit=1)] == [fork.id, started.run_id, run.id]

    dataset = client.datasets.create("qa")
    client.datasets.add_item(dataset.id, {"q": "sum"}, "4")
    client.datasets.run_eval(dataset.id, "answer", wait=True)
    client.datasets.add_items(dataset.id, [{"input": {"q": "city"}, "expected": "Paris"}])
    latest = client.datasets.run_eval(dataset.id, "answer", label="both", wait=True).eval_set
    assert client.datasets.eval_runs(dataset.id)[0] == client.datasets.eval_set(latest.id) == latest
    assert [score.delta for score in client.datasets.compare(dataset.id).scores] == [1.5, -0.5]
    assert client.datasets.list() == [client.datasets.get(dataset.id)]

    try:
        client.runs.cancel("nowhere")
    except NotFound as error:
        print(error)
"""


@pytest.mark.slow
def test_each_call(place):
    script = place.write("script.py", SCRIPT)
    done = subprocess.run(
        [sys.executable, script], cwd=place.root, env=place.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "nowhere" in done.stdout


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("EVALGATE_URL", "EVALGATE_DB"):
        monkeypatch.delenv(name, raising=False)
    with Client() as client:
        yield client.datasets


@pytest.mark.parametrize(
    ("file", "text", "given", "expected"),
    [
        ("a.csv", "name,q,expected\none,2+2,4\n", {"q": "2+2"}, "4"),
        ("a.csv", "input,expected\nhello,\n", "hello", None),
        ("a.csv", "input,topic\nhello,x\n", {"input": "hello", "topic": "x"}, None),
        ("a.jsonl", '{"input": {"q": 1}, "expected": false, "name": "n"}', {"q": 1}, False),
        ("a.json", '[{"input": [1, 2], "expected": 0}]', [1, 2], 0),
        ("a.yaml", "- input: {variables: {q: 1}}\n  expected: {json: [1]}\n", {"q": 1}, [1]),
    ],
)
def test_a_file_becomes_items(datasets, project, file, text, given, expected):
    dataset = datasets.create("imported")
    datasets.add_items(dataset.id, project.write(file, text))
    assert [(item.input, item.expected) for item in datasets.items(dataset.id)] == [
        (given, expected)
    ]


def test_mocks_are_refused_and_nothing_is_imported(datasets, project):
    dataset = datasets.create("imported")
    rows = '{"q": 1}\n{"input": {"toolMocks": [{"toolName": "refund", "output": "done"}]}}'
    with pytest.raises(DefinitionError, match=r"a\.jsonl.*2.*real tools"):
        datasets.add_items(dataset.id, project.write("a.jsonl", rows))
    assert datasets.items(dataset.id) == []
