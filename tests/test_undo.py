"""Undo reverses effects newest first, and rewinds the conversation with them."""

import pytest
from support import events, kill_tree, until

from logos import Agent, Call, ModelError, Reply, Runtime, ToolCall, ToolError, tool
from logos.testing import Script, TestRuntime

pytestmark = pytest.mark.anyio


class Shop:
    def __init__(self):
        self.stock, self.inverses, self.stuck = {"a": 0, "b": 0}, [], set()

        @tool
        def put(item: str, count: int, call: Call) -> str:
            if count < 0:
                raise ToolError("No negative stock.")
            call.save(self.stock[item])
            self.stock[item] = count
            return f"put {count}"

        @put.undo
        def restore(item: str, saved: int, result: str) -> None:
            if item in self.stuck:
                raise ToolError("The shelf is locked.")
            self.inverses.append(result)
            self.stock[item] = saved

        self.tools = [put, tool(lambda: "sent", name="mail"), tool(lambda: 1 / 0, name="flaky")]

    def agent(self, *steps, **options):
        def model(messages):
            if messages[-1].text == "recall" or "recall" in [message.text for message in messages[-2:]]:
                return "|".join(message.text for message in messages)
            step = steps[sum(message.role == "assistant" for message in messages)]
            if isinstance(step, Exception):
                raise step
            return step if isinstance(step, str) else Reply(calls=step)

        return Agent(model=model, tools=self.tools, **options)


def put(item, count):
    return ToolCall("put", {"item": item, "count": count})


async def test_undo_runs_inverses_newest_first_and_lists_what_it_cannot_reverse():
    shop = Shop()
    agent = shop.agent([put("a", 1)], [put("a", -1), ToolCall("mail")], [ToolCall("flaky")], [put("a", 2)], "done")
    async with TestRuntime() as rt:
        await rt.run(agent, "go", session="s")
        preview = await rt.undo("s", dry_run=True)
        assert (preview.status, shop.stock["a"]) == ("done", 2)

        result = await rt.undo("s")

        assert result.status == "undone" and result.undo == preview.undo
        assert {group: [effect["tool"] for effect in effects] for group, effects in result.undo.items()} == {
            "undone": ["put", "put"], "failed": [], "irreversible": ["mail"], "unknown": ["flaky"],
        }  # fmt: skip
        assert (await rt.undo("s")).undo["undone"] == []
        seen = (await (await rt.send("s", "recall")).result()).output
    assert (shop.stock["a"], shop.inverses) == (0, ["put 2", "put 1"])
    assert "put" not in seen and "mail({}) stands" in seen and "flaky({}) may have happened" in seen


async def test_undo_to_an_event_keeps_what_came_before_even_inside_a_group_of_calls():
    shop = Shop()
    async with TestRuntime() as rt:
        await rt.run(shop.agent([put("a", 1), put("b", 2)], "done"), "go", session="s")
        first = (await events(rt, "s", "call.requested"))[1]

        await rt.undo("s", to=first.seq)

        assert (await (await rt.send("s", "recall")).result()).output == "go||put 1|recall"
    assert shop.stock == {"a": 1, "b": 0}


async def test_an_inverse_that_fails_is_reported_and_can_be_tried_again():
    shop = Shop()
    shop.stuck.add("b")
    async with TestRuntime() as rt:
        await rt.run(shop.agent([put("a", 1)], [put("b", 2)], "done"), "go", session="s")

        result = await rt.undo("s")

        assert result.status == "failed" and "The shelf is locked." in result.error
        assert shop.stock == {"a": 0, "b": 2}
        shop.stuck.clear()
        assert (await rt.undo("s")).status == "undone"
    assert shop.inverses == ["put 1", "put 2"]


async def test_on_failure_undoes_an_abandoned_turn_but_not_a_tool_error_or_an_earlier_turn():
    shop = Shop()
    steps = [put("a", 1)], [put("a", -1)], "done", [put("b", 2)], ModelError("The provider is gone.")
    async with TestRuntime() as rt:
        assert (await rt.run(shop.agent(*steps, on_failure="undo"), "go", session="s")).status == "done"

        result = await (await rt.send("s", "more")).result()

    assert (result.status, result.error) == ("undone", "The provider is gone.")
    assert (shop.stock, shop.inverses) == ({"a": 1, "b": 0}, ["put 2"])


async def test_undo_settles_open_calls_first():
    shop = Shop()
    shop.tools[0].probe(lambda count, saved: f"put {count}, from {saved}")
    shop.tools.append(tool(lambda: shop.stock.clear(), name="wipe", approval=True))
    async with TestRuntime() as rt:
        rt.crash(after="put")
        assert (await rt.run(shop.agent([put("a", 1)], [ToolCall("wipe")]), "go", session="s")).status == "waiting"

        result = await rt.undo("s")

    assert (result.status, result.waits) == ("undone", [])
    assert (shop.stock, shop.inverses) == ({"a": 0, "b": 0}, ["put 1, from 0"])


TOOLS = """
    import os, time
    from logos import tool

    def note(line):
        with open("ledger", "a") as ledger:
            ledger.write(line + "\\n")

    @tool
    def book(what: str) -> str:
        note(f"book {what}")

    @book.undo
    def release(what: str) -> None:
        note(f"release {what}")
        while what == "hotel":
            time.sleep(1)
"""
UNDO = """
import asyncio
from logos import Runtime
async def main():
    async with Runtime() as rt:
        await rt.undo("s")
asyncio.run(main())
"""


async def test_an_undo_killed_halfway_goes_on_in_another_process_and_repeats_nothing(scripts, ledger):
    scripts.write("trip.py", TOOLS)
    steps = [ToolCall("book", {"what": what}) for what in ("flight", "hotel", "car")]
    async with Runtime() as rt:
        await rt.run(Agent(model=Script(*steps, "booked"), tools=["trip.py"]), "go", session="s")
    undoing = scripts.start("-c", UNDO)
    until(lambda: "release hotel" in ledger.lines)
    kill_tree(undoing.pid)

    async with Runtime() as rt:
        [wait] = (await rt.resume("s")).waits
        assert (wait.kind, wait.args) == ("doubt", {"what": "hotel"}) and "inverse" in wait.why
        assert (await (await rt.settle("s", done=None)).result()).status == "undone"
    assert ledger.lines[3:] == ["release car", "release hotel", "release flight"]
