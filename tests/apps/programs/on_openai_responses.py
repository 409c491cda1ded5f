import json

from openai import AsyncOpenAI, OpenAI
from warehouse import PARAMETERS, TOOLS

client, async_client = OpenAI(), AsyncOpenAI()
SETTINGS = {
    "model": "gpt-4o-mini",
    "tools": [{"type": "function", "name": name, "parameters": PARAMETERS} for name in TOOLS],
}


def results(response):
    return [
        {
            "type": "function_call_output",
            "call_id": item.call_id,
            "output": TOOLS[item.name](**json.loads(item.arguments)),
        }
        for item in response.output
        if item.type == "function_call"
    ]


def blocking(question):
    items = [{"role": "user", "content": question}]
    while True:
        response = client.responses.create(input=items, **SETTINGS)
        if not (outputs := results(response)):
            return response.output_text
        items += response.output + outputs


async def awaited(question):
    """Leaves the conversation with the provider, and sends only what is new."""
    response = await async_client.responses.create(input=question, **SETTINGS)
    while outputs := results(response):
        response = await async_client.responses.create(
            input=outputs, previous_response_id=response.id, **SETTINGS
        )
    return response.output_text


def streamed(question):
    items = [{"role": "user", "content": question}]
    while True:
        *_, last = client.responses.create(input=items, stream=True, **SETTINGS)
        if not (outputs := results(last.response)):
            return last.response.output_text
        items += last.response.output + outputs


async def awaited_stream(question):
    request = {"input": question}
    while True:
        async with async_client.responses.stream(**request, **SETTINGS) as stream:
            response = await stream.get_final_response()
        if not (outputs := results(response)):
            return response.output_text
        request = {"input": outputs, "previous_response_id": response.id}


APPS = [blocking, awaited, streamed, awaited_stream]
