"""A provider on loopback that takes 100 ms, and accepts 5 requests in 2 s. Prints its port.

WINDOW is `fixed` or `sliding`. With HINT=1, a refusal has `Retry-After`, in whole seconds.
GET gives the number of refusals.
"""

import asyncio
import json
import math
import os
import re
import time
from contextlib import suppress

LIMIT, SECONDS = 5, 2
REPLY = {
    "choices": [{"message": {"content": "answer"}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 10, "completion_tokens": 1},
}
accepted, refusals = [], []


def wait_needed():
    now = time.monotonic()
    if len(accepted) >= LIMIT:
        began = accepted[-LIMIT]
        if os.environ["WINDOW"] == "fixed":
            began -= (began - accepted[0]) % SECONDS
        if now < began + SECONDS:
            return began + SECONDS - now
    accepted.append(now)
    return 0


def response(status, value, headers=""):
    body = json.dumps(value)
    head = f"content-type: application/json\r\ncontent-length: {len(body)}\r\n{headers}"
    return f"HTTP/1.1 {status}\r\n{head}\r\n{body}".encode()


async def answer(reader, writer):
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            if head.startswith(b"GET"):
                writer.write(response("200 OK", len(refusals)))
                continue
            await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            if wait := wait_needed():
                refusals.append(wait)
                hint = f"retry-after: {math.ceil(wait)}\r\n" * int(os.environ["HINT"])
                writer.write(response("429 Too Many Requests", {"error": "slow down"}, hint))
            else:
                await asyncio.sleep(0.1)
                writer.write(response("200 OK", REPLY))
    writer.close()


async def main():
    server = await asyncio.start_server(answer, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(main())
