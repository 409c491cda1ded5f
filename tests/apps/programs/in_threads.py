"""The blocking apps, on threads that the app owns and that serve one case after another."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from threading import Thread

import on_anthropic
import on_google
import on_openai_chat
import on_openai_responses

pool = ThreadPoolExecutor(32)


def chat(question):
    return pool.submit(on_openai_chat.blocking, question).result()


async def responses(question):
    loop = asyncio.get_running_loop()
    return await loop.run_in_executor(pool, on_openai_responses.streamed, question)


def anthropic(question):
    [answer] = pool.map(on_anthropic.streamed, [question])
    return answer


def google(question):
    answers = []
    thread = Thread(target=lambda: answers.append(on_google.blocking(question)))
    thread.start()
    thread.join()
    return answers[0]


APPS = [chat, responses, anthropic, google]
