"""The MCP bridge against servers that misbehave, over both transports."""

import asyncio
import base64
import contextlib
import json
import os
import re
from pathlib import Path

import pytest
from servers import hosted, listening, python, received
from support import eventually, is_alive

from logos.events.errors import LogosError, UsageError
from logos.events.messages import Image
from logos.toolkits.foreign import OutcomeUnknown
from logos.toolkits.mcp import plugin
from logos.tools import ToolError
from logos.tools.call import ConnectionLost

pytestmark = pytest.mark.anyio

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()


def raw(mode="plain", **options):
    command, *args = python("raw_mcp.py", mode)
    return hosted(plugin, name="raw", command=command, args=args, **options)


def remote(port, **options):
    return hosted(plugin, name="far", url=f"http://127.0.0.1:{port}/mcp", **options)


def names():
    return [entry["name"] for entry in received()]


def text(value):
    return {"type": "text", "text": value}


def both(words):
    return {"text": words, "structuredContent": {"n": 1}}


async def test_every_page_is_listed_and_annotations_decide_the_effect():
    async with raw(timeout=9) as host:
        specs = {name: tool.spec() for name, tool in host.tools.items()}
    assert len(specs) == 10 and list(specs) == sorted(specs)
    assert [specs[name].effect for name in ("about", "remove", "create")] == ["read", "idempotent", "write"]
    assert specs["create"].timeout == 9 and specs["create"].schema["required"] == ["folder", "title"]


async def test_the_server_is_in_the_hosts_group_sees_only_its_own_secrets_and_ends_with_it(monkeypatch):
    monkeypatch.setenv("OTHER_KEY", "not for the server")
    async with raw(env={"TOKEN": "t"}) as host:
        about = json.loads(await host.call("about"))
    assert about["group"] == os.getpgrp()
    assert about["env"]["TOKEN"] == "t" and "OTHER_KEY" not in about["env"]
    assert not is_alive(about["pid"])


async def test_scripts_are_watched_but_not_data():
    Path("data.db").write_text("rows")
    command, script = python("raw_mcp.py")
    async with hosted(plugin, name="raw", command=command, args=[script, "plain", "data.db"]) as host:
        assert host.declared["files"] == [script]


async def test_arguments_arrive_whole_with_the_calls_key():
    args = {"folder": None, "title": "a\u2028b\n🙂"}
    async with raw(prefix="raw_") as host:
        await host.call("raw_create", args)
    assert [(entry["name"], entry["args"], entry["key"]) for entry in received()] == [("create", args, "k1")]


async def test_results_keep_their_text_structure_and_images():
    image = {"type": "image", "mimeType": "image/jpeg", "data": PNG}
    svg = {"type": "image", "mimeType": "image/svg+xml", "data": "PHN2Zy8+"}
    file = {"type": "resource", "resource": {"uri": "file:///a", "text": "body"}}
    link = {"type": "resource_link", "uri": "file:///b", "name": "b"}
    cases = [
        ({"content": [text("a"), text("cut \ud83d")]}, "a\ncut \ufffd"),
        ({"content": [text('{"n": 1}')], "structuredContent": {"n": 1}}, {"n": 1}),
        ({"content": [text("a")], "structuredContent": {"result": "a"}}, "a"),
        ({"content": [text("1"), text("2")], "structuredContent": {"result": [1, 2]}}, {"result": [1, 2]}),
        ({"content": [], "structuredContent": {"n": 1}}, {"n": 1}),
        ({"content": [text("Sent.")], "structuredContent": {}}, "Sent."),
        ({"content": [text("7")], "structuredContent": {"id": "7"}}, {"id": "7"}),
        ({"content": [text("Stale.")], "structuredContent": {"n": 1}}, both("Stale.")),
        ({"content": [text('{"n": 1}'), text("Stale.")], "structuredContent": {"n": 1}}, both('{"n": 1}\nStale.')),
        ({"content": [link], "structuredContent": {"n": 1}}, both("[b](file:///b)")),
        ({"content": [text("see"), image], "structuredContent": {"n": 1}}, [both("see"), Image("image/png", PNG)]),
        ({"content": [text("see"), image]}, ["see", Image("image/png", PNG)]),
        ({"content": [svg]}, "[Left out, as a model cannot read it: image/svg+xml, about 6 bytes]"),
        ({"content": [file, link]}, "file:///a:\nbody\n[b](file:///b)"),
    ]
    async with raw() as host:
        for result, value in cases:
            assert await host.call("answer", {"with": json.dumps({"result": result})}) == value


def failed(words):
    return {"result": {"content": [text(words)], "isError": True}}


async def raised_by(host, reply):
    with pytest.raises(Exception, match="No") as raised:
        await host.call("answer", {"with": json.dumps(reply)})
    return raised.type


@pytest.mark.parametrize("effect", ["write", "idempotent"])
async def test_no_error_of_a_tool_that_acts_is_taken_for_a_refusal(effect):
    async with raw(tools={"answer": {"effect": effect}}) as host:
        for code in (-32700, -32600, -32601, -32602, -32603, -32020, 0):
            assert await raised_by(host, {"error": {"code": code, "message": "No."}}) is OutcomeUnknown
        for words in ("No.", "No: `timeout` must be a number.", "Error executing tool pay: No such order"):
            assert await raised_by(host, failed(words)) is OutcomeUnknown
        for words in ("Request timed out", "httpx.ReadTimeout", "read ECONNRESET", "context deadline exceeded"):
            assert await raised_by(host, failed(f"No: {words}")) is ConnectionError
        hidden = "Error executing tool pay", "Error executing tool pay: ", "Error calling tool 'pay'", ""
        for words in (*hidden, "An error occurred invoking 'pay'.", "Internal server error"):
            with pytest.raises(ConnectionError):
                await host.call("answer", {"with": json.dumps(failed(words))})
        assert await raised_by(host, {"error": {"code": -32001, "message": "No."}}) is ConnectionError


async def test_only_a_read_or_the_users_word_makes_an_error_a_refusal():
    invalid = {"error": {"code": -32602, "message": "No."}}
    async with raw() as host:
        assert [await raised_by(host, reply) for reply in (failed("No: timed out"), invalid)] == [ToolError] * 2
    for server, tool, kind in [("refused", None, ToolError), ("refused", "unknown", OutcomeUnknown)]:
        async with raw(on_error=server, tools={"answer": {"effect": "write", "on_error": tool}}) as host:
            assert [await raised_by(host, reply) for reply in (failed("No."), invalid)] == [kind, OutcomeUnknown]


async def test_an_error_keeps_its_text_and_its_structure():
    result = {"content": [text("Declined.")], "structuredContent": {"code": 51}, "isError": True}
    error = {"code": -32603, "message": "Declined.", "data": {"code": 51}}
    async with raw() as host:
        for reply in ({"result": result}, {"error": error}):
            with pytest.raises(ToolError, match=r'(?s)Declined.*"code": ?51'):
                await host.call("answer", {"with": json.dumps(reply)})


async def test_an_http_error_after_the_tool_ran_is_no_refusal():
    outcomes = {400: OutcomeUnknown, 404: OutcomeUnknown, 500: OutcomeUnknown, 502: ConnectionLost, 504: ConnectionLost}
    with listening("raw_mcp.py", "http", "0") as port:
        async with remote(port) as host:
            for status, kind in outcomes.items():
                with pytest.raises(kind):
                    await host.call("create", {"folder": "status", "title": status})
    assert len(received()) == len(outcomes)


@pytest.mark.parametrize("mode", ["cursor first", "cursor last", "cursor refused"])
async def test_an_empty_cursor_is_followed_and_a_list_that_ends_with_one_still_ends(mode):
    async with raw(mode) as host:
        assert len(host.tools) == 10


async def test_a_server_that_leaves_at_discover_is_started_again_with_initialize():
    async with raw("strict") as host:
        assert await host.call("empty") == "did empty" and not host.deaths
    with listening("raw_mcp.py", "http", "0", STRICT="1") as port:
        async with remote(port) as host:
            assert await host.call("empty") == "did empty"


async def test_instructions_are_bounded_and_can_be_left_out():
    async with raw(env={"ADVICE": "Be brief. " * 10_000}) as host:
        assert 10_000 < len(host.declared["instructions"]) < 17_000
    async with raw(env={"ADVICE": "Be brief."}, instructions=False) as host:
        assert host.declared["instructions"] == ""


async def test_progress_is_streamed_and_a_cancel_reaches_the_server():
    async with raw() as host:
        call = asyncio.create_task(host.call("hang"))
        assert await eventually(lambda: host.streamed) == ["1/4 working\n"]
        call.cancel()
        await eventually(lambda: "cancelled" in names())
        assert await host.call("empty") == "did empty"


async def test_a_tool_that_a_call_adds_is_offered_before_the_call_returns():
    async with raw() as host:
        await host.call("grow")
        assert await host.call("grown") == "did grown"


async def test_odd_names_become_valid_and_stable_and_still_reach_their_tool():
    async with raw("odd") as host:
        for name in host.tools:
            assert re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name, re.ASCII)
            await host.call(name)
    assert len(set(names())) == len(host.tools) == 7
    async with raw("odd", tools={"files_read": {"hide": True}}) as again:
        assert host.tools.keys() - again.tools.keys() == {"files_read"}


async def test_an_unusable_tool_is_set_aside_alone_with_its_reason():
    async with raw("odd") as host:
        skipped = host.declared["skipped"]
        assert skipped.keys() == {"a_list", "bad_type", "dangling", "no_schema", "task"}
        assert "must be an object" in skipped["a_list"] and "gone" in skipped["dangling"]
        assert host.tools["either"].spec().schema["type"] == "object"


async def test_overrides_replace_what_the_server_declares():
    override = {"effect": "write", "approval": True, "timeout": 5, "on_doubt": "tell", "identity": [], "parallel": True}
    async with raw(tools={"about": override, "drop": {"hide": True}}) as host:
        assert {name: getattr(host.tools["about"].spec(), name) for name in override} == override
        assert "drop" not in host.tools


@pytest.mark.parametrize(
    ("undo", "effect", "sent"),
    [
        ("empty", "write", {"folder": "f"}),
        (
            {"tool": "remove", "args": {"folder": ["{args.folder}", "{x}"], "id": "{result.id}"}},
            "idempotent",
            {"folder": ["f", "{x}"], "id": 7},
        ),
    ],
)
async def test_another_tool_can_be_the_inverse_even_when_hidden(undo, effect, sent):
    args = {"folder": "f", "title": "t"}
    async with raw(tools={"create": {"undo": undo}, "remove": {"hide": True}}) as host:
        assert host.tools["create"].spec().undo == effect
        await host.call("create", args, role="undo", result=await host.call("create", args))
    assert (received()[-1]["args"], received()[-1]["key"]) == (sent, "k1:undo")


async def test_an_inverse_finds_its_value_in_a_result_that_has_text_too():
    async with raw(tools={"create": {"undo": {"tool": "empty", "args": {"folder": "{result.n}"}}}}) as host:
        await host.call("create", role="undo", result=both("Created."))
    assert received()[0]["args"] == {"folder": 1}


async def test_an_inverse_that_lacks_a_value_is_not_sent():
    undo = {"tool": "empty", "args": {"folder": "{result.folder}"}}
    async with raw(tools={"create": {"undo": undo}}) as host:
        with pytest.raises(ToolError, match=r"needs \{result.folder\}"):
            await host.call("create", role="undo", result="Created.")
    assert received() == []


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ({"craete": {"approval": True}}, "no tool 'craete'. Did you mean 'create'"),
        ({"create": {"aproval": True}}, "unknown setting 'aproval'. Did you mean 'approval'"),
        ({"create": {"identity": ["titel"]}}, "create takes no 'titel'. Did you mean 'title'"),
        ({"create": {"effect": "safe"}}, "'safe' - at `effect`"),
        ({"create": {"undo": "remvoe"}}, "no tool 'remvoe'. Did you mean 'remove'"),
        ({"create": {"undo": "remove"}}, "remove needs 'id'"),
        ({"create": {"undo": {"tool": "empty", "args": {"foldr": 1}}}}, "empty takes no 'foldr'"),
        ({"create": {"undo": {"tool": "empty", "args": {"folder": "{args.f}"}}}}, "create takes no 'f'"),
    ],
)
async def test_a_mistake_in_an_override_is_refused_by_name(tools, message):
    with pytest.raises(UsageError, match=message):
        async with raw(tools=tools):
            pass


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs either `command`"),
        ({"command": "x", "url": "http://127.0.0.1"}, "needs either `command`"),
        ({"command": "./absent"}, "Cannot run './absent'"),
        ({"command": "x", "cwd": "absent"}, "no such folder"),
        ({"command": "x", "prefix": "a b"}, "has the prefix 'a b'"),
        ({"command": "x", "args": [8080]}, "args must be a list of strings"),
        ({"command": "x", "tools": ["a"]}, "needs a table"),
        ({"command": "x", "timeout": 0}, "timeout must be a number above 0"),
        ({"url": "127.0.0.1/mcp"}, "starts with http"),
    ],
)
async def test_a_wrong_launch_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        async with hosted(plugin, name="wrong", **options):
            pass


@pytest.mark.parametrize(
    ("mode", "message"), [("crash", "exited with status 3 while starting"), ("endless", "1,000 pages")]
)
async def test_a_server_that_cannot_start_says_why(mode, message):
    with pytest.raises(LogosError, match=message):
        async with raw(mode):
            pass


async def test_a_handshake_that_never_ends_fails_and_leaves_no_process_behind_a_wrapper(monkeypatch):
    monkeypatch.setattr("logos.toolkits.foreign.EXIT_SECONDS", 0.2)
    args = ["-c", '"$@"; true', "sh", *python("raw_mcp.py", "mute")]
    with pytest.raises(LogosError, match="did not finish its handshake within 1 s"):
        async with hosted(plugin, name="mute", command="sh", args=args, start_timeout=1):
            pass
    await eventually(lambda: not any(is_alive(entry["pid"]) for entry in received()))


async def test_a_dropped_connection_is_an_unknown_outcome_and_the_next_call_reconnects():
    with listening("raw_mcp.py", "http", "0") as port:
        async with remote(port) as host:
            with pytest.raises(ConnectionLost, match="dropped the connection"):
                await host.call("drop")
            assert await host.call("empty") == "did empty"
    assert names() == ["drop", "empty"] and not host.deaths


async def test_a_call_that_reached_no_tool_is_a_refusal_and_a_restarted_server_is_found_again():
    async with contextlib.AsyncExitStack() as stack:
        with listening("raw_mcp.py", "http", "0") as port:
            host = await stack.enter_async_context(remote(port))
        for _ in range(2):  # On the old connection, then in making a new one.
            with pytest.raises(ToolError, match="cannot be reached"):
                await host.call("empty")
        with listening("raw_mcp.py", "http", str(port)):
            await host.call("empty")
        with listening("raw_mcp.py", "http", str(port)):
            with pytest.raises(ToolError, match="lost its session"):
                await host.call("empty")
            await host.call("empty")
    assert names() == ["empty", "empty"]


@pytest.mark.parametrize(("value", "message"), [("Bearer hunter3", "HTTP 401"), ("hunter3\nX: y", "one line")])
async def test_headers_are_sent_and_never_quoted(value, message):
    with listening("raw_mcp.py", "http", "0", EXPECTED="Bearer right") as port:
        async with remote(port, headers=["Authorization"], env={"header:Authorization": "Bearer right"}) as host:
            assert await host.call("empty") == "did empty"
        with pytest.raises(LogosError, match=message) as raised:
            async with remote(port, headers=["Authorization"], env={"header:Authorization": value}):
                pass
    assert "hunter3" not in str(raised.value)


async def test_the_newest_protocol_has_list_changes_progress_and_cancellation():
    with listening("sdk_mcp.py") as port:
        async with remote(port) as host:
            call = asyncio.create_task(host.call("hang"))
            assert await eventually(lambda: host.streamed) == ["1/4 working\n"]
            call.cancel()
            await eventually(Path("cancelled").exists)
            assert await host.call("grow") >= "2026"
            await eventually(lambda: "grown" in host.tools)
            assert await host.call("grown") == "here"
