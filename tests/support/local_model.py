"""A small real model behind llama.cpp, which speaks both the OpenAI and the Anthropic protocol."""

import os
from dataclasses import dataclass

from support.project import missing_program
from support.vendors import VENDORS


@dataclass
class LocalModel:
    url: str

    @classmethod
    def find(cls):
        url = os.environ.get("EVALGATE_TEST_LOCAL_MODEL")
        if not url:
            missing_program("set EVALGATE_TEST_LOCAL_MODEL to the origin of a llama.cpp server")
        return cls(url.rstrip("/"))

    def name(self, protocol):
        return f"{protocol}:smol"

    def env(self, protocol):
        vendor = VENDORS[protocol]
        return {
            f"{vendor.variables}_BASE_URL": self.url + vendor.base_path,
            f"{vendor.variables}_API_KEY": "any-key-will-do",
        }
