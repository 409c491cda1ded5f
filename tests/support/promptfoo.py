"""The one loopback provider against which promptfoo and the imported suites are both run.

A model repeats the last message. To "settings?" it adds its name, system prompt and temperature.
A judge passes an output that holds GOOD. A text's embedding counts three words.
"""

import json
import re
from pathlib import Path

from support.bedrock import CREDENTIALS, Bedrock
from support.hosts import Host
from support.provider import KEYS, Raw, Say, Vectors, verdict

ORACLE = Path(__file__).parents[1] / "importers" / "promptfoo" / "oracle"
CONFIGS = sorted(ORACLE.glob("*.yaml"))
VERDICTS = ORACLE / "verdicts.json"
_WORDS = ("cat", "dog", "tax")
# Outputs that a judge reads are written as <<...>>, so that it can find them in either prompt.
_OUTPUT = re.compile(r"<<([A-Z]+ [^<>]*)>>")


class Everything(Host, Bedrock):
    """Every vendor's API, Ollama's own, and an HTTP app at /app."""

    def __init__(self):
        super().__init__()
        self.script(_reply)

    def answer(self, path, headers, payload):
        body = json.loads(payload)
        if path == "/app":
            return None, Raw({"data": {"text": f"app says {body['ask']}", "n": 2}})
        if path == "/api/chat":
            message = {"role": "assistant", "content": body["messages"][-1]["content"]}
            return None, Raw({"message": message, "done": True})
        if path.startswith("/model/"):
            return Bedrock.answer(self, path, headers, payload)
        return super().answer(path, headers, payload)

    def environment(self):
        return {
            **{k: v for k, v in CREDENTIALS.items() if k != "AWS_SESSION_TOKEN"},
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": self.url,
            "OPENAI_API_KEY": KEYS["openai"],
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "ANTHROPIC_API_KEY": KEYS["anthropic"],
            "ANTHROPIC_BASE_URL": self.url,
            "GEMINI_API_KEY": KEYS["google"],
            "GEMINI_BASE_URL": self.url,
            "GOOGLE_API_BASE_URL": self.url,
            "AZURE_OPENAI_API_KEY": KEYS["openai"],
            "AZURE_OPENAI_ENDPOINT": self.url,
            "AZURE_OPENAI_BASE_URL": self.url,
            "OLLAMA_HOST": self.url,
            "OLLAMA_BASE_URL": self.url,
            "APP_URL": self.url,
        }


def _reply(call):
    if "embed" in call.model:
        return Vectors([[text.count(word) for word in _WORDS] + [0.1] for text in call.inputs])
    if call.model.endswith("judge"):
        return _judge(call)
    last = [*filter(None, call.api.texts(call.body))][-1]
    if "settings?" in last:
        return f"{call.model} at {call.body.get('temperature')}: {call.text}"
    return Say(last, input_tokens=1000, output_tokens=1000)


def _judge(call):
    """Give one opinion, in the form that each tool's prompt asks for."""
    asked, output = call.text, _OUTPUT.findall(call.text)[-1]
    good = "GOOD" in output
    if call.is_judge:
        return verdict("pass" if good else "fail")
    if '"questions"' in asked:
        return json.dumps({"questions": [output] * 3})
    if '"claims"' in asked:
        said = "supported" if good else "unsupported"
        return json.dumps({"claims": [{"claim": "It is so.", "reasoning": "", "verdict": said}]})
    if "Generate question" in asked:
        return output
    if "Natural language inference" in asked:
        return f"Final verdict for each statement in order: {'Yes' if good else 'No'}."
    if "create one or more statements" in asked:
        return f"<<{output}>>"
    category = "C" if good else "D"
    return json.dumps({"pass": good, "score": int(good), "category": category, "reason": "So."})
