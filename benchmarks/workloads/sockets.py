"""Posts BODY to ROUTE on loopback CASES times, LANES at once, over bare asyncio sockets."""

import asyncio
import json
import os
import re

BODY = os.environ["BODY"].encode()
HEAD = (
    f"POST {os.environ['ROUTE']} HTTP/1.1\r\nhost: 127.0.0.1\r\n"
    f"authorization: Bearer {os.environ.get('EVALGATE_API_KEY', 'none')}\r\n"
    f"content-type: application/json\r\ncontent-length: {len(BODY)}\r\n\r\n"
).encode()


async def lane(pending):
    reader, writer = await asyncio.open_connection("127.0.0.1", int(os.environ["PORT"]))
    for _ in pending:
        writer.write(HEAD + BODY)
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
        assert os.environ["WANTED"] in json.dumps(json.loads(body)), body
    writer.close()


async def main():
    pending = iter(range(int(os.environ["CASES"])))
    await asyncio.gather(*(lane(pending) for _ in range(int(os.environ["LANES"]))))


asyncio.run(main())
