"""Scripted replies of the model that writes and checks generated cases."""

import itertools
import json
import re


def draft(message, kind="none", value="", **fields):
    return {
        "name": "asks",
        "variables": {"message": message},
        "criteria": "It answers briefly.",
        "check": {"kind": kind, "value": value},
        "rationale": "It is common.",
    } | fields


def author(*drafts):
    """Writes `drafts` and then new ones without end. Finds a case that says "vague" ungradeable."""
    supply = itertools.chain(drafts, map(draft, map("Order {}?".format, itertools.count())))

    def reply(call):
        if "impartial experts" in call.text:
            cases = re.findall(r"## (case\d+)\n.*\n(.*)", call.text)
            return json.dumps({key: {"gradeable": "vague" not in text} for key, text in cases})
        return json.dumps({key: next(supply) for key in re.findall(r"(?m)^(case\d+):", call.text)})

    return reply
