"""A small team: two writers work side by side from the facts on a board, and an editor gives their lines a title."""

import asyncio
import os

from pydantic import BaseModel

from logos import Agent, Budget, Context, workflow

MODEL = os.environ.get("MODEL", "local")


class Report(BaseModel):
    sentence: str


class Title(BaseModel):
    short_title: str


writer = Agent("writer", model=MODEL, output=Report, instructions="You write for the town's newsletter.")
editor = Agent("editor", model=MODEL, output=Title, instructions="You think of short titles for stories.")


@workflow(board=True, budget=Budget(steps=20))
async def newsroom(ctx: Context, news: str, weather: str = "Rain until noon, then sun.") -> str:
    facts = {"news": news, "weather": weather}
    for key, value in facts.items():
        await ctx.call("board_write", {"key": key, "value": value})
    tasks = [f'Read the key "{key}" from the board. What is the {key} today?' for key in facts]
    reports = await asyncio.gather(*(ctx.run(writer, task) for task in tasks))
    story = " ".join(report.output.sentence for report in reports)
    await ctx.call("board_write", {"key": "story", "value": story})
    titled = await ctx.run(editor, 'Read the key "story" from the board. What is a good short title for it?')
    return f"{titled.output.short_title}\n\n{story}"
