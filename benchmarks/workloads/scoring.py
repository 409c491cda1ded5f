"""A flow with one step that waits `input` seconds and one score, for a dataset to go through."""

import asyncio

from evalgate import flow


@flow("wait")
async def wait(ctx, input: float) -> float:
    await ctx.step.run("call", asyncio.sleep, input)
    await ctx.asserts.equals(input)
    return input
