"""Each provider's protocol, as pure functions from a request to JSON and from JSON to a reply."""

from evalgate.llm.providers.anthropic import Anthropic
from evalgate.llm.providers.base import Adapter
from evalgate.llm.providers.google import Google
from evalgate.llm.providers.openai import OpenAI

ADAPTERS: dict[str, Adapter] = {"openai": OpenAI(), "anthropic": Anthropic(), "google": Google()}
