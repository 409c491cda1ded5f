"""What SDKs and frameworks do that only shows now and then, or only with the real provider."""

import pytest

pytestmark = pytest.mark.slow


def test_httpx_is_whole_before_the_openai_sdk_can_look_at_it(project):
    project.suite("""
        import sys

        def app():
            import openai
            return hasattr(sys.modules.get("httpx"), "Response")

        suite = define_eval(target=app, cases=[Case("one", expect=[contains("true")])])
    """)
    done = project.gate()
    assert done.code == 0, done.output


def test_a_new_prompt_cache_key_is_no_replay_miss(project, provider):
    """The Agents SDK makes one up for every run, when it talks to OpenAI's own host."""
    project.suite("""
        from uuid import uuid4
        from openai import OpenAI

        def app():
            request = {"model": "gpt-4o-mini", "input": "Hi", "prompt_cache_key": str(uuid4())}
            return OpenAI().responses.create(**request).output_text

        suite = define_eval(target=app, cases=[Case("one", expect=[contains("Hello")])])
    """)
    provider.script(["Hello"])
    for flag in ("--record", "--replay"):
        done = project.gate(flag, "recordings", env=provider.env("openai"))
        assert done.code == 0, done.output
