"""Apps that know nothing of evalgate, on the real SDKs and frameworks, 32 cases at once."""

import json
import re
import shutil
import threading
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.project import missing_program
from support.provider import Say

pytestmark = pytest.mark.slow

PROGRAMS = Path(__file__).parent / "programs"
AT_ONCE = 32
SDKS = ["on_openai_chat", "on_openai_responses", "on_anthropic", "on_google", "in_threads"]
FRAMEWORKS = ["on_pydantic_ai", "on_openai_agents", "on_langchain"]

# Every case of every suite asks about an order of its own, and writes down its run.
SUITES = """
import importlib, json

def write_down(run):
    calls = [[call.name, call.args["order"], call.output] for call in run.tool_calls]
    usage = [[usage.input_tokens, usage.output_tokens] for usage in run.usage]
    with open(f"runs/{{run.case_name}}.json", "w") as file:
        json.dump({{"text": run.text, "calls": calls, "usage": usage}}, file)
    return True

apps = [app for module in {modules} for app in importlib.import_module(module).APPS]
suites = [
    define_eval(
        name=f"{{app.__module__}}.{{app.__name__}}",
        target=app,
        graders=[tool_order(["find_order", "refund"]), cost(1), check(write_down)],
        cases=[
            Case(str(order), variables={{"question": f"Where is order {{order}}?"}})
            for order in range(100 * number, 100 * number + {at_once})
        ],
    )
    for number, app in enumerate(apps, 1)
]
"""


class Model:
    """Asks for two tools, then one, then answers. Its token counts name the order and the turn."""

    def __init__(self):
        self.all_in_flight = threading.Barrier(AT_ONCE, timeout=60)

    def __call__(self, call):
        order = re.search(r"order (\d+)", call.text)[1]
        args, tokens = {"order": order}, int(order)
        if not call.tool_results:
            self.all_in_flight.wait()
            both = [("find_order", args), ("find_parcel", args)]
            return Say(calls=both, input_tokens=tokens, output_tokens=11)
        if "refunded" not in call.tool_results[-1]:
            return Say(calls=[("refund", args)], input_tokens=tokens + 1, output_tokens=12)
        return Say(f"Refunded {order} ✓", input_tokens=tokens + 2, output_tokens=13)


@pytest.fixture(params=[SDKS, FRAMEWORKS], ids=["sdks", "frameworks"])
def apps(request, project, provider):
    if request.param is FRAMEWORKS and not all(
        map(find_spec, ["pydantic_ai", "agents", "langchain", "langchain_openai"])
    ):
        missing_program("The agent frameworks are not installed: pip install -e '.[frameworks]'")
    for program in PROGRAMS.glob("*.py"):
        assert "evalgate" not in program.read_text(encoding="utf-8")
        shutil.copy(program, project.root)
    project.suite(SUITES.format(modules=request.param, at_once=AT_ONCE))
    # LangChain would send its traces away if the environment asked for that.
    project.env = {k: v for k, v in project.env.items() if not k.startswith(("LANGS", "LANGC"))}
    provider.script(Model())


def gate(project, *flags, env):
    """Runs every app, and checks that each case's run holds its own calls and no others."""
    runs = project.root / "runs"
    shutil.rmtree(runs, ignore_errors=True)
    runs.mkdir()
    arguments = ["--virtual", "--json", "report.json", "--concurrency", AT_ONCE, *flags]
    done = project.finish(project.start("run", *arguments, env=env), timeout=600)
    assert done.code == 0, done.output[-5000:]
    for suite in done.report["suites"]:
        assert len(suite["cases"]) == AT_ONCE
        for case in suite["cases"]:
            check_run(suite["name"], case, json.loads((runs / f"{case['name']}.json").read_bytes()))
    return done


def check_run(app, case, run):
    order, tokens = case["name"], int(case["name"])
    assert run["text"] == f"Refunded {order} ✓", app
    assert run["usage"] == [[tokens, 11], [tokens + 1, 12], [tokens + 2, 13]], app
    assert case["tokens"] == 3 * tokens + 39, app
    results = {"find_order": "is a lämp", "find_parcel": "was lost", "refund": "is refunded"}
    assert [call[:2] for call in run["calls"]] == [[name, order] for name in results], app
    for name, _, output in run["calls"]:
        # Google's SDK sends a result inside an object.
        assert f"order {order} {results[name]}" in str(output), app


def test_every_tool_call_result_and_token_lands_in_its_own_case(project, provider, apps):
    done = gate(project, env=provider.env())
    assert len(provider.calls) == 3 * len(done.cases)
    assert sum(call.streamed for call in provider.calls) == len(provider.calls) / 2


def test_a_tool_that_is_also_decorated_counts_once(project, provider, apps):
    plain = (PROGRAMS / "warehouse.py").read_text(encoding="utf-8")
    project.write(
        "warehouse.py", "from evalgate import tool\n" + plain.replace("def ", "@tool\ndef ")
    )
    done = gate(project, env=provider.env())
    assert len(provider.calls) == 3 * len(done.cases)


def test_a_recording_replays_with_no_provider_and_no_key(project, provider, apps):
    recorded = gate(project, "--record", "recordings", env=provider.env())
    provider.close()
    addresses = {name: value for name, value in provider.env().items() if name.endswith("_URL")}

    replayed = gate(project, "--replay", "recordings", env=addresses)

    def costs(done):
        return {name: case["costUsd"] for name, case in done.cases.items()}

    assert costs(replayed) == costs(recorded)
    files = [path for path in (project.root / "recordings").rglob("*") if path.is_file()]
    assert len(files) == len(recorded.cases)
    assert not [path for path in files if b"scripted-" in path.read_bytes()]
