"""Google's own variables choose the key and the address, as they do for its SDK."""

import pytest
from support.provider import verdict


@pytest.mark.slow
@pytest.mark.parametrize(
    "others", [{}, {"GEMINI_API_KEY": "unused-key", "GEMINI_BASE_URL": "http://127.0.0.1:9"}]
)
def test_a_default_judge_uses_them(project, provider, others):
    provider.script(lambda call: verdict())
    project.suite("""
        suite = define_eval(name="greeting", target=lambda: "Hello",
                            cases=[Case("one", expect=[judge("Greets.")])])
    """)
    address = provider.env("google")["GEMINI_BASE_URL"]

    done = project.gate(
        env={"GOOGLE_API_KEY": "made-up-key", "GOOGLE_GEMINI_BASE_URL": address} | others
    )

    assert done.code == 0, done.output
    assert {call.headers["x-goog-api-key"] for call in provider.calls} == {"made-up-key"}
