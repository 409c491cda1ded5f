import pytest

from evalgate.llm.names import DEFAULT_JUDGES, family, parse_model
from evalgate.llm.prices import Prices
from evalgate.llm.providers import all_providers
from evalgate.schema.errors import DefinitionError


@pytest.mark.parametrize(
    ("text", "full", "maker"),
    [
        ("gpt-4o", "openai:gpt-4o", "openai"),
        ("o3-mini", "openai:o3-mini", "openai"),
        ("ft:gpt-4o:acme::1", "openai:ft:gpt-4o:acme::1", "openai"),
        ("claude-haiku-4-5", "anthropic:claude-haiku-4-5", "anthropic"),
        ("gemini-2.5-pro", "google:gemini-2.5-pro", "google"),
        ("openai:anthropic/claude-opus-5", None, "anthropic"),
        ("openai:llama3.2:3b", None, "meta"),
        ("openai:gemma3", None, "google"),
        ("anthropic:gpt-oss:20b", None, "openai"),
        ("openai:deepseek-r1-distill-llama-70b", None, "deepseek"),
        ("openai:dolphin", None, None),
    ],
)
def test_provider_and_maker(text, full, maker):
    assert str(parse_model(text)) == (full or text)
    assert family(text) == maker


@pytest.mark.parametrize("text", ["", "llama3", "opnai:gpt-4o", "openai:", "gpt-4\nx", None])
def test_a_name_that_says_no_provider_or_no_model_is_refused(text):
    with pytest.raises(DefinitionError, match="model"):
        parse_model(text, all_providers())


def test_listed_prices():
    cost = Prices().cost
    assert all(cost(model, 10, 10) for model in DEFAULT_JUDGES)
    for model in ("gpt-4o-mini", "openai:gpt-4o-mini-2024-07-18", "openai:openai/gpt-4o-mini"):
        assert cost(model, 1000, 1000) == pytest.approx(0.00075)
    assert cost("gpt-4o-mini", 1000, 0, 1000) == pytest.approx(0.000075)
    assert cost("gpt-4o-mini", None, 1) is None
    assert cost("gpt-4o-mini", 1, 1, 50) is None
    assert {cost(model, 1, 1) for model in ("", "openai:llama3.2", "ours", "a:b/c")} == {None}


def test_a_price_from_the_settings_wins_however_the_model_is_spelled():
    rates = {"input": 1, "output": 2}
    cost = Prices({"ours": rates, "openai:gpt-4o": rates}).cost
    for model in ("ours", "anthropic:ours", "gpt-4o", "openai:gpt-4o"):
        assert cost(model, 1_000_000, 1_000_000) == 3
