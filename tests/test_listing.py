"""Sessions, waits and hits are filtered alike, counted and paged, in both stores."""

import asyncio
import contextlib
import json

import pytest

from logos import Agent, Runtime, ToolCall, UsageError, tool
from logos.store import open_store
from logos.store.writing import var_digest
from logos.testing import Script

pytestmark = pytest.mark.anyio

ACME = {"tenant": "acme"}
asker = Agent("asker", model=Script(ToolCall("ask_user", {"question": "Which parcel?"}), "Done."), tools=["ask_user"])
lead = Agent("lead", model=Script(ToolCall("asker", {"task": "Ask."}), "Done."), tools=[asker])
talker = Agent("talker", model=Script("A parcel."))


async def names(rt, **which):
    found = await rt.sessions(**which)
    assert found.total == len(found)
    return [one.session for one in found]


async def waiting(rt, **which):
    return [one.session for one in (await rt.waits(**which)).waits]


async def test_sessions_waits_and_hits_take_the_same_filters(any_log):
    async with Runtime() as rt:
        await rt.run(asker, "Go.", session="Ticket-1", vars=ACME | {"seat": 42, "plan": {"a": 1, "b": [2]}})
        await rt.run(lead, "Go.", session="ticket-2", vars=ACME)
        await rt.run(asker, "Go.", session="50%_off", vars={"tenant": "acme2", "seat": "42", "nul": "\0"})
        assert (await rt.run(talker, "Go.", session="plain")).vars == {}
        assert (await rt.get("ticket-2")).vars == ACME
        for which, expected in [
            ({"vars": ACME}, ["ticket-2", "Ticket-1"]),
            ({"vars": ACME | {"seat": 42.0, "plan": {"b": [2], "a": 1}}}, ["Ticket-1"]),
            ({"vars": {"seat": "42", "nul": "\0"}}, ["50%_off"]),
            ({"vars": {"tenant": None}}, []),
            ({"name": "TICKET"}, ["ticket-2", "Ticket-1"]),
            ({"name": "%"}, ["50%_off"]),
            ({"name": "t_c"}, []),
            ({"name": "\0'\ud83d"}, []),
            ({"agent": "lead"}, ["ticket-2"]),
            ({"agent": "ask"}, []),
            ({"agent": "asker", "vars": ACME}, ["Ticket-1"]),
        ]:
            hits = await rt.history.search("parcel", **which)
            assert await names(rt, **which) == await waiting(rt, **which) == expected, which
            assert {hit.session.partition("~")[0] for hit in hits} == set(expected), which
        assert not await rt.history.search("parcel", "50%_off", vars=ACME)
        assert [hit.session for hit in await rt.history.search("ticket-2")] == ["ticket-2"]
        assert {hit.session for hit in await rt.history.search("tick")} == {"ticket-2", "Ticket-1"}

        pages = [await rt.sessions(status="waiting", limit=2, offset=offset) for offset in (0, 2, 9)]
        assert [(len(page), page.total, page.next) for page in pages] == [(2, 3, 2), (1, 3, None), (0, 3, None)]
        inbox = await rt.waits(oldest_first=True, limit=1)
        assert (inbox.waits[0].session, inbox.waits[0].vars["seat"], inbox.total, inbox.next) == ("Ticket-1", 42, 3, 1)
        await rt.cancel("Ticket-1")
        assert [(await names(rt, recent=recent))[0] for recent in (True, False)] == ["Ticket-1", "plain"]
        for wrong in ({"status": "asleep"}, {"vars": "acme"}, {"name": 5}, {"limit": -1}):
            with pytest.raises(UsageError):
                await rt.sessions(**wrong)


async def test_a_session_counts_as_running_while_its_child_does(any_log):
    began, go = asyncio.Event(), asyncio.Event()

    @tool(effect="read")
    async def hold() -> None:
        began.set()
        await go.wait()

    member = Agent("member", model=Script(ToolCall("hold", {}), "Done."), tools=[hold])
    async with Runtime() as rt:
        boss = Agent("boss", model=Script(ToolCall("member", {"task": "Go."}), "Done."), tools=[member])
        handle = await rt.start(boss, "Go.", session="s")
        await began.wait()
        assert (await names(rt, status="running"), await names(rt, status="waiting")) == (["s"], [])
        go.set()
        await handle.result()


async def test_the_index_of_vars_follows_forks_imports_erasure_and_pruning(any_log):
    ada = {"user": "ada@example.org"}
    async with Runtime() as rt:
        await rt.run(talker, "Go.", session="s", vars=ACME | ada)
        await (await rt.fork("s", session="f")).result()
        await rt.history.import_("".join([page async for page in rt.history.export("s")]).encode(), session="copy")
        assert await names(rt, vars=ada) == ["copy", "f", "s"]

        await rt.history.erase(match=ada["user"])
        await (await rt.fork("s", 2, session="early")).result()
        assert await names(rt, vars=ACME) == ["early", "copy", "f", "s"]
        assert await names(rt, vars=ada) == await names(rt, vars={"user": "[erased]"}) == []
        await rt.history.erase("copy")
        assert "copy" not in await names(rt, vars=ACME)
        with contextlib.closing(open_store(any_log)) as store:
            assert {digest for (digest,) in store._query("SELECT digest FROM vars")} == {var_digest("tenant", "acme")}
            await rt.history.prune(2**40)
            assert store._query("SELECT 1 FROM vars") == []


async def test_a_session_is_found_by_its_vars_before_a_worker_takes_it(any_log):
    async with Runtime(drive=False) as rt:
        await rt.start(talker, "Go.", session="s", vars=ACME)
        assert [(one.session, one.agent, one.vars) for one in await rt.sessions(vars=ACME)] == [("s", "talker", ACME)]


def test_ls_and_search_filter_count_and_go_on(cli):
    for number in range(3):
        talker.run("Go.", session=f"s{number}", vars={"odd": bool(number % 2)})
    page = cli("ls", "--var", "odd:=false", "--agent", "talker", "-n", "1")
    assert "s2" in page.stdout and "1 to 1 of 2. For the next, add --offset 1" in page.stdout + page.stderr
    [last] = json.loads(cli("ls", "--var", "odd:=false", "--offset", "1", "--json").stdout)
    assert (last["session"], last["vars"]) == ("s0", {"odd": False})
    assert [hit["session"] for hit in json.loads(cli("search", "parc", "--name", "1", "--json").stdout)] == ["s1"]
