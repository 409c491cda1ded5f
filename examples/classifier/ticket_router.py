"""A ticket classifier. Keywords stand where a model would, so that it runs offline."""

import re

# The first queue wins a tie.
KEYWORDS = {
    "fraud": r"stolen|not me|never (?:made|placed)|someone|phishing|hacked|unauthori[sz]ed",
    "billing": r"charged?|invoice|receipt|vat|price|refund|payment|discount",
    "delivery": r"parcel|deliver\w*|courier|arrived?|tracking|shipp\w+|package",
    "account": r"password|sign in|log in|account|email address|newsletter|profile",
}


def route(message: str) -> str:
    """Name the queue whose keywords the message has most of."""
    hits = {
        queue: len(re.findall(rf"\b(?:{words})\b", message, re.I))
        for queue, words in KEYWORDS.items()
    }
    return max(hits, key=hits.get) if any(hits.values()) else "account"
