"""Pydantic AI's own suite for durable engines."""

import itertools

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun
from support import events

from logos import Runtime, Suspended
from logos.pydantic_ai import Durable


class Engine:
    name, durability = "Logos", Durable

    def __init__(self, rt):
        self.rt, self.runs, self.numbers = rt, {}, itertools.count()

    async def run(self, agent, prompt, name=None):
        self.runs[name := name or f"run-{next(self.numbers)}"] = agent, prompt
        try:
            async with self.rt.session(name):
                output = (await agent.run(prompt)).output
        except Suspended as suspended:  # A fork asks before it makes a write that its source has made.
            assert name.endswith("-cut") and "This is a repeat" in str(suspended)
            await self.rt.approve(name)
            return await self.run(agent, prompt, name)
        except Exception as error:
            output = error
        results = await self.results(name)
        units, failed = ([e.data["name"] for e in results if (e.data["status"] == "ok") == ok] for ok in (True, False))
        return EngineRun(name, output, units=units, failed=failed)

    async def results(self, name):
        return [event for event in await events(self.rt, name, "call.finished") if event.data["kind"] != "driver"]

    async def recover(self, run, *, after=None):
        name = run.id
        if after is not None:
            kept = [event for event in await self.results(name) if event.data["status"] == "ok"][:after]
            await self.rt.fork(name, kept[-1].seq, session=(name := f"{name}-cut"), live=True)
        return await self.run(*self.runs[run.id], name)


class TestLogos(DurableEngineSuite):
    @pytest.fixture
    async def engine(self):
        async with Runtime() as rt:
            yield Engine(rt)
