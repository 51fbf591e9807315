"""Plugins in any language: the bridge, the Node example and the conformance check."""

import asyncio
import json

import pytest
from servers import NODE_EXAMPLE, hosted, needs_node, python, received
from support import eventually, is_alive

from logos.events.errors import LogosError
from logos.events.messages import Image
from logos.isolation.conformance import check
from logos.toolkits.command import plugin
from logos.toolkits.foreign import OutcomeUnknown, parse
from logos.tools import NOT_DONE, ToolError

pytestmark = pytest.mark.anyio


def raw(fault="", **options):
    return hosted(plugin, command=python("raw_plugin.py", fault), **options)


def answering(**fields):
    return {"frames": [{"op": "result", "id": "ID", **fields}], "hang": None}


async def test_the_manifest_becomes_tools_and_the_script_is_watched():
    async with raw("approval") as host:
        pay = host.tools["pay"].spec()
        assert (pay.effect, pay.probe, pay.rehearse, pay.undo, pay.approval) == (
            "write",
            True,
            True,
            "write",
            True,
        )
        assert host.tools["look"].spec().effect == "read"
        assert host.declared["files"] == python("raw_plugin.py")[1:]


async def test_a_call_carries_its_context_and_any_text():
    args = {"text": "\0\x85\u2028\u2029\r\n🙂" * 50_000, "nothing": None}
    async with raw() as host:
        context = {"key": "k1", "session": "s", "vars": {"user": "ada"}, "time": 5.0, "attempt": 1}
        sent = {"op": "call", "id": "1", "kind": "tool", "name": "pay", "args": args}
        assert await host.call("pay", args) == sent | context
        undone = await host.call("pay", role="undo", result="r", saved=[1])
        assert (undone["kind"], undone["result"], undone["saved"]) == ("undo", "r", [1])
    assert not is_alive(received()[0]["pid"])


async def test_only_an_error_means_that_nothing_happened():
    async with raw() as host:
        with pytest.raises(ToolError, match="No funds"):
            await host.call("pay", answering(status="error", error="No funds."))
        with pytest.raises(OutcomeUnknown, match="Out of paper"):
            await host.call("pay", answering(status="unknown", error="Out of paper."))
        with pytest.raises(OutcomeUnknown, match="only a probe"):
            await host.call("pay", answering(status="not_done"))
        assert await host.call("pay", role="probe") is NOT_DONE


async def test_images_and_cut_characters_arrive():
    image = {"type": "image", "media_type": "image/png", "data": "iVBORw=="}
    line = json.dumps({"op": "result", "id": "1", "status": "ok", "value": ["cut \ud83d", image]})
    async with raw() as host:
        value = await host.call("look", {"write": line, "hang": None})
    assert value == ["cut \ufffd", Image("image/png", "iVBORw==")]


async def test_a_plugin_streams_saves_publishes_and_changes_its_tools():
    frames = [
        {"op": "delta", "id": "ID", "text": "half"},
        {"op": "publish", "session": "home", "type": "door.opened", "content": 1, "key": "d1"},
        {"op": "manifest", "tools": [{"name": "new"}], "sensor": True},
        {"op": "save", "id": "ID", "value": {"was": 3}},
    ]
    async with raw() as host:
        assert await host.call("pay", {"frames": frames, "hang": "ok"}) == "after saved"
        assert (host.streamed, host.saved) == (["half"], [{"was": 3}])
        assert host.published == [("home", "door.opened", 1, "d1")]
        assert list(host.tools) == ["new"] and host.declared["sensor"]


async def cancelled(host, name, hang):
    call = asyncio.create_task(host.call(name, {"hang": hang}))
    await eventually(received)
    call.cancel()
    return (await asyncio.gather(call, return_exceptions=True))[0]


async def test_a_write_that_finishes_despite_a_cancel_keeps_its_result():
    async with raw() as host:
        assert await cancelled(host, "pay", hang="ok") == "after cancel"


async def test_a_write_that_a_cancel_broke_off_stays_cancelled():
    async with raw() as host:
        assert isinstance(await cancelled(host, "pay", hang="unknown"), asyncio.CancelledError)


async def test_a_plugin_can_say_that_its_own_request_went_unanswered():
    async with raw() as host:
        for status, error in [("lost", "No word from the bank."), ("unknown", "TypeError: fetch failed")]:
            with pytest.raises(ConnectionError, match=error):
                await host.call("pay", answering(status=status, error=error))


async def test_a_manifest_sets_identity_order_and_the_time_to_land():
    async with raw("ordered") as host:
        spec = host.tools["pay"].spec()
    assert (spec.identity, spec.parallel, spec.settle) == (["order"], True, 2)
    assert "Did you mean 'order'" in check(python("raw_plugin.py", "bad identity"))[-1].detail


async def test_a_write_that_ignores_a_cancel_ends_the_plugin(monkeypatch):
    monkeypatch.setattr("logos.toolkits.command.CANCEL_SECONDS", 0.05)
    async with raw() as host:
        await cancelled(host, "pay", hang=None)
        assert "did not end pay" in host.deaths[0]


async def test_a_read_that_ignores_a_cancel_harms_no_other_call():
    async with raw() as host:
        assert isinstance(await cancelled(host, "look", hang=None), asyncio.CancelledError)
        await host.call("look")
        assert [frame["op"] for frame in received()] == ["call", "cancel", "call"] and not host.deaths


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        ({"write": "debug: here"}, "wrote 'debug: here', which is not JSON"),
        ({"write": "[" * 100_000}, "which is not JSON"),
        (answering(status="ok", vaule=1), "unknown field `vaule`"),
        ({"exit": 4}, "exited with status 4"),
    ],
)
async def test_a_plugin_that_breaks_in_a_call_dies_with_the_reason(args, reason):
    async with raw() as host:
        with pytest.raises(ConnectionError, match=reason):
            await host.call("pay", args)
        assert reason in host.deaths[0]
        with pytest.raises(ToolError, match=reason):
            await host.call("pay")


BAD_STARTS = {
    "banner": "'Starting up...', which is not JSON",
    "early exit": "exited",
    "silent": "newline",
    "huge": "limit of 64 MB",
    "late manifest": "manifest first",
    "bad name": "'two words' cannot name a tool",
    "twice named": "two tools named 'pay'",
    "bad schema": "not valid",
    "bad field": "unknown field `efect`",
}


@pytest.mark.parametrize("fault", BAD_STARTS)
async def test_a_bad_start_is_named_by_the_bridge_and_by_the_check(fault):
    seconds = 0.2 if fault == "silent" else 30
    with pytest.raises(LogosError, match=BAD_STARTS[fault]):
        async with raw(fault, start_timeout=seconds):
            pass
    name, ok, detail = check(python("raw_plugin.py", fault), seconds)[-1]
    assert (name, ok) == ("manifest", False) and BAD_STARTS[fault] in detail


@pytest.mark.parametrize(
    ("command", "message"),
    [("node plugin.mjs", "must list a program"), ([], "must list a program"), (["./absent"], "Cannot run")],
)
async def test_a_wrong_command_is_refused(command, message):
    with pytest.raises(LogosError, match=message):
        async with hosted(plugin, command=command):
            pass


def test_the_check_passes_a_sound_plugin_without_calling_a_write():
    findings = check(python("raw_plugin.py"))
    assert [name for name, ok, _ in findings if ok] == [
        *("start", "manifest", "reads", "probes", "rehearsals"),
        *("many calls", "long lines", "cancel", "exit"),
    ]
    calls = {(frame["kind"], frame["name"]) for frame in received() if frame["op"] == "call"}
    assert calls == {("tool", "look"), ("probe", "pay"), ("rehearse", "pay")}


def test_the_check_says_when_it_could_call_nothing():
    assert "none was tested" in check(python("raw_plugin.py", "only writes"))[1].detail
    assert received() == []


@pytest.mark.parametrize(
    ("fault", "finding", "detail"),
    [
        ("wrong id", "reads", "not an open call"),
        ("hopeful probe", "probes", "never made"),
        ("bad status", "rehearsals", "status 'fine'"),
        ("chunks", "many calls", "did not send a result"),
        ("short buffer", "long lines", "exited"),
        ("strict cancel", "cancel", "exited"),
        ("lingers", "exit", "still ran"),
    ],
)
def test_each_finding_can_fail(fault, finding, detail):
    seconds = 2 if fault in ("chunks", "lingers") else 30
    *passed, last = check(python("raw_plugin.py", fault), seconds)
    assert (last.name, last.ok) == (finding, False) and detail in last.detail
    assert all(each.ok for each in passed) and not is_alive(received()[0]["pid"])


def test_the_check_reports_a_program_that_cannot_run():
    assert check(["./absent"]) == [("start", False, "Cannot run './absent': No such file or directory.")]


@needs_node
def test_the_node_example_conforms(tmp_path):
    findings = check(["node", str(NODE_EXAMPLE)])
    assert [finding.ok for finding in findings] == [True] * 9
    assert list(tmp_path.iterdir()) == []


@needs_node
async def test_the_node_example_can_find_and_undo_its_write():
    first, second = {"title": "a", "text": "one"}, {"title": "a", "text": "two"}
    async with hosted(plugin, command=["node", str(NODE_EXAMPLE)]) as host:
        await host.call("write_note", first)
        assert await host.call("write_note", second, role="probe", key="k2") is NOT_DONE
        result = await host.call("write_note", second, key="k2")
        assert await host.call("write_note", second, role="probe", key="k2") == result
        await host.call("write_note", second, role="undo", key="k2", saved=host.saved[-1])
        assert await host.call("read_note", {"title": "a"}) == "one"


def test_a_line_may_begin_with_a_byte_order_mark():
    assert parse('{"op": "manifest"}\r\n'.encode("utf-8-sig")) == {"op": "manifest"}
