import itertools

from support.provider import KEYS, MODELS, Fail

from evalgate.llm.providers import PROVIDERS


def test_each_request_is_authenticated_anew_with_its_final_body(ask, provider, monkeypatch):
    usual, numbers = PROVIDERS["anthropic"], itertools.count(1)

    def sign(request, key):
        usual.authenticate(request, key)
        request.headers["x-signature"] = f"{next(numbers)}:{len(request.content)}"

    monkeypatch.setitem(PROVIDERS, "anthropic", usual._replace(authenticate=sign))
    provider.script([Fail(429, headers={"retry-after-ms": "1"}), "One", "Two"])
    assert [ask(MODELS["anthropic"]).message.text for _ in range(2)] == ["One", "Two"]
    for number, call in enumerate(provider.calls, 1):
        assert call.headers["x-signature"] == f"{number}:{call.headers['content-length']}"
        assert call.headers["x-api-key"] == KEYS["anthropic"]
