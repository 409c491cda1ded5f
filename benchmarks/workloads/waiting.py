"""One suite of four cases, each of which waits half a second. It is named after its file."""

import asyncio

from evalgate import Case, contains, define_eval


async def answer(question):
    await asyncio.sleep(0.5)
    return f"the answer to {question}"


suite = define_eval(
    name=__name__,
    target=answer,
    graders=[contains("answer")],
    cases=[Case(f"case {n}", variables={"question": n}) for n in range(4)],
)
