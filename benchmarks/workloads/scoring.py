"""A flow with one 100 ms step and one score, for a dataset to go through."""

import asyncio

from evalgate import flow


@flow("wait")
async def wait(ctx, input: int) -> int:
    await ctx.step.run("call", asyncio.sleep, 0.1)
    await ctx.asserts.equals(input)
    return input
