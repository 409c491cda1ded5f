"""CASES cases of three checks, each answered with SIZE characters after STEPS steps.

With ASYNC, the target is a coroutine function.
"""

import os

from evalgate import Case, contains, define_eval, flow, latency, matches_expected, no_error

CASES, SIZE, STEPS, ASYNC = (
    int(os.environ.get(name, 0)) for name in ("CASES", "SIZE", "STEPS", "ASYNC")
)


def answer(question: str) -> str:
    return f"answer {question}".ljust(SIZE, "x")


async def answer_async(question: str) -> str:
    return answer(question)


async def echo(value: int) -> int:
    return value


@flow("stepping")
async def stepping(ctx, question: str) -> str:
    for index in range(STEPS):
        await ctx.step.run(f"step-{index}", echo, index)
    return answer(question)


suite = define_eval(
    target=stepping if STEPS else answer_async if ASYNC else answer,
    graders=[contains("answer"), no_error() if SIZE else matches_expected(), latency(60_000)],
    cases=[
        Case(f"case-{n}", variables={"question": f"q{n}"}, expected=f"answer q{n}")
        for n in range(CASES)
    ],
)
