"""A small team: two writers work side by side from the facts on a board, and an editor gives their lines a title."""

import asyncio
import os

from logos import Agent, Budget, Context, workflow

MODEL = os.environ.get("MODEL", "local")

writer = Agent(
    "writer",
    model=MODEL,
    instructions="Call board_read with the key that you are given. Then answer with one short sentence.",
)
editor = Agent("editor", model=MODEL, instructions="Answer with a title of at most eight words. Call no tool.")


@workflow(board=True, budget=Budget(steps=20))
async def newsroom(ctx: Context, news: str, weather: str = "Rain until noon, then sun.") -> str:
    facts = {"news": news, "weather": weather}
    for key, value in facts.items():
        await ctx.call("board_write", {"key": key, "value": value})
    written = await asyncio.gather(
        *(ctx.run(writer, f'Read the key "{key}" from the board, and report it.') for key in facts)
    )
    story = " ".join(line.output for line in written)
    title = (await ctx.run(editor, f"Give this a title: {story}")).output
    return f"{title}\n\n{story}"
