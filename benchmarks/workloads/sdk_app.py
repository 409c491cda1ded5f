"""An app on OpenAI's SDK. Run by itself, it asks CASES questions, LANES at once."""

import asyncio
import os

from openai import AsyncOpenAI

client = AsyncOpenAI(api_key="none")


async def reply(message: str) -> str:
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": message}]
    completion = await client.chat.completions.create(model="gpt-5.4-mini", messages=messages)
    return completion.choices[0].message.content


async def lane(pending):
    for n in pending:
        assert "answer" in await reply(f"q{n}")


async def main():
    pending = iter(range(int(os.environ["CASES"])))
    await asyncio.gather(*(lane(pending) for _ in range(int(os.environ["LANES"]))))


if __name__ == "__main__":
    asyncio.run(main())
