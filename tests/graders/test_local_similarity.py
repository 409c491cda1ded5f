"""`similarity()` by the real local model, which these tests download if it is not cached."""

import socket

import pytest

pytestmark = pytest.mark.slow

SUITE = """
    OPENING = "Our shop sells many things. " * 60
    PAIRS = {
        "same": ("The weather is lovely today.", "The weather is lovely today."),
        "close": ("It's so sunny outside!", "The weather is lovely today."),
        "far": ("He drove to the stadium.", "The weather is lovely today."),
        "late": (OPENING + "Refunds are easy. " * 80, OPENING + "The volcano erupted. " * 80),
        "unknown output": ("👎", "The weather is lovely today."),
        "unknown answer": ("👎", "👍"),
    }
    def bot(reply):
        return reply
    suite = define_eval(target=bot, graders=[similarity().at_least(0.6)], cases=[
        Case(name, variables={"reply": reply}, expected=expected)
        for name, (reply, expected) in PAIRS.items()])
"""


@pytest.fixture
def no_hub():
    """The variables of a hub that refuses connections."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}"}


def values(done):
    return {name: case["outcomes"][0].get("value") for name, case in done.cases.items()}


def test_the_local_model_tells_close_from_far_and_then_needs_no_hub(project, no_hub):
    project.suite(SUITE)
    done = project.gate()
    found = values(done)
    assert done.code == 1, done.output
    assert found["same"] == 1
    # The pairs and the values of the Sentence Transformers quick start.
    assert [found["close"], found["far"]] == pytest.approx([0.6660, 0.1046], abs=1e-3)
    assert found["late"] < 0.8
    assert done.statuses["unknown output"] == "failed"
    assert (found["unknown answer"], done.statuses["unknown answer"]) == (None, "undecided")
    assert "multilingual" in done.stdout

    (project.root / "calls").mkdir()
    assert values(project.gate("--replay", "calls", env=no_hub)) == found


def test_an_interrupt_while_the_model_works_is_a_clean_exit(project):
    project.suite("""
        import asyncio, os, signal, sys, time
        class Lingering:
            # Keeps the interpreter shutting down until the model's threads come back to it.
            def __del__(self, sleep=time.sleep):
                sleep(1)
        sys.modules["lingering"] = Lingering()
        def bot(n):
            return " ".join(f"word {n} {i}" for i in range(5000 if n else 1))
        async def interrupt(run):
            await asyncio.sleep(0.2)
            os.kill(os.getpid(), signal.SIGINT)
            await asyncio.Event().wait()
        long = [Case(str(n), variables={"n": n}, expected="Hi") for n in range(1, 7)]
        short = Case("short", variables={"n": 0}, expected="Hi", expect=[check(interrupt)])
        suite = define_eval(target=bot, graders=[similarity().at_least(0.5)], cases=[*long, short])
    """)
    done = project.gate()
    assert done.code == 130, done.output


def test_a_model_that_is_not_cached(project, no_hub):
    project.suite(SUITE)
    env = no_hub | {"HF_HUB_CACHE": str(project.root / "hub")}
    (project.root / "calls").mkdir()
    for refused in (
        project.gate("--replay", "calls", env=env),
        project.gate(env=env | {"HF_HUB_OFFLINE": "1"}),
    ):
        assert refused.code == 2, refused.output
        assert "hf download Xenova/all-MiniLM-L6-v2" in refused.output

    down = project.gate(env=env)
    assert (down.code, set(down.statuses.values())) == (3, {"undecided"}), down.output
    assert "could not be downloaded" in down.stdout

    unwritable = project.gate(env=no_hub | {"HF_HUB_CACHE": str(project.root / "smoke_eval.py/x")})
    assert unwritable.code == 2
    assert "Set HF_HOME" in unwritable.output


def test_a_missing_extra_stops_the_run_before_any_case(project):
    project.suite("""
        import sys
        sys.modules["onnxruntime"] = None
        def bot():
            open("ran", "w").close()
        suite = define_eval(
            target=bot, cases=[Case("a", expected="Hi", expect=[similarity().at_least(0.5)])])
    """)
    done = project.gate()
    assert done.code == 2
    assert "evalgate[embeddings]" in done.output
    assert not (project.root / "ran").exists()
