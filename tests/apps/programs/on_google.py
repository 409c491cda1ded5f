"""The SDK runs the tools itself."""

import os

from google.genai import Client
from warehouse import TOOLS

client = Client(http_options={"base_url": os.environ["GEMINI_BASE_URL"]})


def chat(chats):
    return chats.create(model="gemini-2.5-flash", config={"tools": list(TOOLS.values())})


def blocking(question):
    return chat(client.chats).send_message(question).text


async def awaited(question):
    return (await chat(client.aio.chats).send_message(question)).text


def streamed(question):
    for chunk in chat(client.chats).send_message_stream(question):
        if not chunk.function_calls:
            yield chunk.text or ""


async def awaited_stream(question):
    async for chunk in await chat(client.aio.chats).send_message_stream(question):
        if not chunk.function_calls:
            yield chunk.text or ""


APPS = [blocking, awaited, streamed, awaited_stream]
