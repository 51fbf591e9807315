"""The hosted model function on its own, against the strict mock of each wire format."""

import asyncio
import copy
import json
import re
import socket
import subprocess
import sys
import time
from email.utils import formatdate

import msgspec
import pytest
from providers import MODELS, WIRES, Fail, Provider, Say, sign

from logos.builtin.hosted import plugin
from logos.events.errors import UsageError
from logos.events.messages import Image, Message, Native, Offer, Request, Text, ToolCall, ToolResult
from logos.sdk import Call, ModelError

NUMBERS = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}
TOOLS = [Offer("add", "Add.", NUMBERS), Offer("now", "The time.", {"type": "object"})]
TWO_CALLS = [("add", {"a": 1, "b": 2}), ("add", {"a": 3, "b": 4})]
PICTURE = Image.load(b"\x89PNG\r\n\x1a\n\xfb\xff\xfe")

every_wire = pytest.mark.parametrize("wire", WIRES)


def said(role, text):
    return Message(role, (Text(text),))


HELLO = (said("system", "Be brief."), said("user", "Hello."))


def logged(reply, first_id=1, keep=slice(None)):
    """A reply and its results as the runtime would hand them back: through JSON, with its own ids."""
    calls = [msgspec.structs.replace(c, id=f"call_{n}") for n, c in enumerate(reply.calls, first_id)][keep]
    parts = (*([reply.native] if reply.native else ()), Text(reply.text), *calls)
    results = [Message("tool", (ToolResult(call.id, call.name, f"result of {call.id}"),)) for call in calls]
    return msgspec.json.decode(msgspec.json.encode([Message("assistant", parts), *results]), type=list[Message])


class Bench:
    def __init__(self, provider, runner):
        self.provider, self.runner, self.models = provider, runner, {}

    def ask(self, wire, step, messages=HELLO, *, tools=TOOLS, output=None, name=None, **options):
        name, options = name or MODELS[wire], self.provider.options(wire) | options
        key = json.dumps([name, options])
        if key not in self.models:
            (self.models[key],) = plugin(name, **options)
        self.provider.script(step)
        self.streamed = []
        try:
            asking = self.models[key](messages, Request(tools, output), Call(stream=self.streamed.append))
            return self.runner.run(asking)
        finally:
            assert self.provider.refused == []
            assert len(self.provider.requests) <= 1, "Only the kernel may retry."

    def fail(self, *args, **kwargs):
        with pytest.raises(ModelError) as caught:
            self.ask(*args, **kwargs)
        return caught.value

    @property
    def seen(self):
        return self.provider.requests[0]


@pytest.fixture(scope="module")
def bench():
    with Provider() as provider, asyncio.Runner() as runner:
        yield Bench(provider, runner)


def calls_of(reply):
    return [(call.name, call.args) for call in reply.calls]


# Replies


@every_wire
def test_a_reply_streams_and_has_its_calls_usage_and_cost(bench, wire):
    reply = bench.ask(wire, Say("Adding up.", TWO_CALLS, thought="Two sums."))

    assert (reply.text, calls_of(reply)) == ("Adding up.", TWO_CALLS)
    assert [text for text in bench.streamed if text] == ["Addin", "g up."]
    assert bench.streamed[0] == bench.streamed[-1] == ""  # Thinking and arguments count as progress.
    assert (reply.usage.input, reply.usage.output, reply.usage.cached) == (1000, 50, 400)
    price = plugin(MODELS[wire], **bench.provider.options(wire))[0].spec().price
    uncached, full = ((tokens * price.input + 50 * price.output) / 1e6 for tokens in (600, 1000))
    assert uncached < reply.usage.usd < full
    assert bench.seen.items == [("system", "Be brief."), ("user", "Hello.")]
    assert list(bench.seen.tools) == ["add", "now"]


@every_wire
def test_usage_that_the_provider_omits_is_left_for_the_kernel_to_estimate(bench, wire):
    assert bench.ask(wire, Say("Hi.", usage=None)).usage is None


def test_usage_repeated_in_every_chunk_counts_once(bench):
    say = Say("Hello.", edit=lambda events: [{**event, "usage": events[-1]["usage"]} for event in events])

    assert bench.ask("chat", say).usage.input == 1000


def test_an_unknown_model_has_a_window_and_costs_what_its_options_say(bench):
    name = "openai-chat:home-made"
    spec = plugin(name, **bench.provider.options("chat"))[0].spec()

    assert (spec.window, spec.price) == (32_768, None)
    assert bench.ask("chat", Say("Hi."), name=name).usage.usd is None
    assert bench.ask("chat", Say("Hi."), name=name, price=[2, 10]).usage.usd == pytest.approx(0.0025)


@every_wire
def test_a_stream_cut_anywhere_in_any_line_gives_no_part_of_a_reply(bench, wire):
    calls = [("now", {"a": 1})]
    bench.ask(wire, Say(calls=calls, usage=None))
    whole = bench.seen.sent
    marker = {"chat": b"finish_reason", "responses": b"completed", "anthropic": b"stop_reason"}
    end = whole.index(b"\n", whole.index(marker.get(wire, b"finishReason")))

    # Cuts inside one line are all alike, but for those near its ends.
    lines = [match.span() for match in re.finditer(rb".*\n", whole)]
    near = {
        at for start, stop in lines for at in (start, start + 3, start + 6, (start + stop) // 2, stop - 2, stop - 1)
    }
    for offset in sorted(near.intersection(range(len(whole)))):
        try:
            reply = bench.ask(wire, Say(calls=calls, usage=None, cut=offset), tools=[])
        except ModelError as error:
            assert error.retry, (offset, error)
        else:
            assert offset >= end and calls_of(reply) == calls, offset


@every_wire
@pytest.mark.parametrize("offset", [0, 40, 300, -1])
def test_a_dropped_connection_is_retried(bench, wire, offset):
    assert bench.fail(wire, Say("Adding.", TWO_CALLS, cut=offset, drop=True)).retry


@every_wire
def test_output_cut_by_the_token_limit_runs_no_call(bench, wire):
    half = {"a": 3} if wire == "gemini" else '{"a": 3, "b'
    error = bench.fail(wire, Say(calls=[TWO_CALLS[0], ("add", half)], finish="length"))

    assert "max_output" in str(error) and not error.retry


@every_wire
def test_a_refusal_is_a_failure_and_not_an_answer(bench, wire):
    error = bench.fail(wire, Say("Well", finish="refusal"))

    assert "declined" in str(error) and not error.retry


@pytest.mark.parametrize("wire", ["chat", "responses", "anthropic"])
@pytest.mark.parametrize("raw", ['{"a": 1,', "[1, 2]"])
def test_arguments_that_are_not_an_object_come_back_raw_and_every_provider_takes_them(bench, wire, raw):
    reply = bench.ask(wire, Say(calls=[("add", raw), ("now", "")]))

    assert calls_of(reply) == [("add", raw), ("now", {})]
    for other in WIRES:
        bench.ask(other, Say("Sorry."), [*HELLO, *logged(reply)])
        assert raw in bench.seen.all("call")[0][2].values()


@every_wire
def test_half_a_surrogate_pair_becomes_well_formed_text(bench, wire):
    reply = bench.ask(wire, Say("a\ud83d", [("add", {"a": "\ud83d"})]))

    assert (reply.text, calls_of(reply)) == ("a\ufffd", [("add", {"a": "\ufffd"})])
    assert "".join(bench.streamed) == "a\ufffd"


@every_wire
def test_pings_are_not_progress(bench, wire):
    say = Say("Late.", stall=int(wire in ("responses", "anthropic")))
    during = []

    def release():
        during.extend(bench.streamed)
        say.release.set()

    bench.runner.get_loop().call_later(0.2, release)

    assert bench.ask(wire, say).text == "Late."
    assert during == []


def piece(args=None, name=None, **fields):
    return {**fields, "function": {"name": name, "arguments": args}}


A, B = (json.dumps(args) for _, args in TWO_CALLS)
SHAPES = {
    "whole calls in one chunk": [[piece(A, "add", index=0, id="x"), piece(B, "add", index=1, id="y")]],
    "no index": [piece(A[:3], "add", id="x"), piece(A[3:]), piece("", "add", id="y"), piece(B)],
    "no index or id": [piece(A[:3], "add"), piece(A[3:]), piece("", "add"), piece(B[:3]), piece(B[3:])],
    "no id": [piece(A, "add", index=0), piece(B, "add", index=1)],
    "one index for all": [
        piece(A, "add", index=0, id="x"),
        piece("", "add", index=0, id="y"),
        piece(B, index=0),
    ],
    "one id for all": [piece(A, "add", index=0, id="x"), piece(B, "add", index=1, id="x")],
    "one index and id for all": [piece(A, "add", index=0, id="x"), piece(B, "add", index=0, id="x")],
    "interleaved": [piece(t, n, index=i) for i, t, n in [(0, A[:3], "add"), (1, B, "add"), (0, A[3:], None)]],
    "interleaved by id": [piece(A[:3], "add", id="x"), piece(B, "add", id="y"), piece(A[3:], id="x")],
    "name and id in every piece": [
        piece(text, "add", index=index, id=str(index))
        for index, args in enumerate((A, B))
        for text in ("", args[:3], args[3:], "")
    ],
    "a new id in every piece": [
        piece(text, name, index=index, id=f"{index}{text}")
        for index, args in enumerate((A, B))
        for text, name in (("", "add"), (args[:3], None), (args[3:], "add"))
    ],
    "the name in pieces": [piece("", "a", index=0), piece(A, "dd", index=0), piece(B, "add", index=1)],
    "a placeholder first": [piece("{}", "add", index=0), piece(A, index=0), piece(B, "add", index=1)],
    "said again at the end": [piece(args, "add", index=i, id=str(i)) for i, args in [(0, A), (1, B)] * 2],
    "arguments as objects": [piece(args, name, index=i) for i, (name, args) in enumerate(TWO_CALLS)],
}


def shaped(pieces):
    chunks = [{"choices": [{"delta": {"tool_calls": p if isinstance(p, list) else [p]}}]} for p in pieces]
    ending = [{"choices": [{"delta": None, "finish_reason": "stop"}]}, {"choices": None}, {}]
    return Say(edit=lambda events: [{"choices": []}, *chunks, *ending, events[-1]])


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_of_chunk_gives_the_same_distinct_calls(bench, shape):
    reply = bench.ask("chat", shaped(SHAPES[shape]))

    assert calls_of(reply) == TWO_CALLS
    assert reply.usage.input == 1000
    bench.ask("chat", Say("Done."), [*HELLO, *logged(reply)])


@pytest.mark.parametrize("keys", [[{"index": 0}, {"index": 1}], [{"id": "x"}, {"id": "y"}], [{}, {}]])
def test_two_identical_calls_stay_two(bench, keys):
    reply = bench.ask("chat", shaped([piece(A, "add", **key) for key in keys]))

    assert calls_of(reply) == [TWO_CALLS[0]] * 2


# Failures


@every_wire
def test_only_failures_that_can_pass_are_retried(bench, wire):
    for status in (408, 409, 429, 500, 502, 503, 529, 400, 401, 403, 404, 413, 422):
        error = bench.fail(wire, Fail(status, "It\x1b[2J broke\nbadly"))

        assert error.retry == (status in (408, 409, 429) or status >= 500), status
        assert MODELS[wire] in str(error) and f"(HTTP {status}): It [2J broke badly." in str(error)


DAILY = {"@type": "type.googleapis.com/google.rpc.QuotaFailure"}
DAILY["violations"] = [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel-FreeTier"}]


@pytest.mark.parametrize(
    ("wire", "fail", "cause"),
    [
        ("chat", Fail(429, "You exceeded your current quota", "insufficient_quota"), "no quota left"),
        ("responses", Fail(429, "You exceeded your current quota", "insufficient_quota"), "no quota left"),
        ("anthropic", Fail(400, "Your credit balance is too low", "invalid_request_error"), "no quota left"),
        ("gemini", Fail(429, "Quota exceeded", "RESOURCE_EXHAUSTED", details=[DAILY]), "no quota left"),
        ("chat", Fail(400, "Too long", "context_length_exceeded"), "`window`"),
        ("anthropic", Fail(400, "prompt is too long: 9 > 8 maximum", "invalid_request_error"), "`window`"),
        ("chat", Fail(429, "Request too large for x on tokens per min", "rate_limit_exceeded"), "`window`"),
        ("responses", Fail(404, "No such model", "model_not_found"), "model's name"),
    ],
)
def test_a_failure_that_will_not_pass_names_its_cause(bench, wire, fail, cause):
    error = bench.fail(wire, fail)

    assert cause in str(error) and not error.retry


@pytest.mark.parametrize(
    ("wire", "event"),
    [
        ("chat", {"error": {"message": "Overloaded"}}),
        ("responses", {"type": "error", "code": "server_error", "message": "Overloaded"}),
        ("anthropic", {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}),
        ("gemini", {"error": {"code": 503, "status": "UNAVAILABLE", "message": "Overloaded"}}),
    ],
)
def test_an_error_in_mid_stream_is_retried(bench, wire, event):
    error = bench.fail(wire, Say("Hello.", edit=lambda events: [*events[:2], event]))

    assert error.retry and "Overloaded" in str(error)


@every_wire
def test_retry_after_is_read_in_each_of_its_forms(bench, wire):
    def after(**headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        error = bench.fail(wire, Fail(429, headers=headers))
        assert error.retry
        return error.after

    assert [after(retry_after=text) for text in ("2", "86400", "1.5")] == [2, 86400, 1.5]
    assert after(retry_after_ms="250", retry_after="1") == 0.25
    assert after(retry_after=formatdate(time.time() + 3600, usegmt=True)) == pytest.approx(3600, abs=180)
    assert after(retry_after=formatdate(0, usegmt=True)) == 0
    assert {after(), *(after(retry_after=text) for text in ("soon", "-5", "nan", "inf", "9" * 40))} == {None}


def test_gemini_says_in_its_body_how_long_to_wait(bench):
    delay = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "37s"}
    error = bench.fail("gemini", Fail(429, "You exceeded your quota", "RESOURCE_EXHAUSTED", details=[delay]))

    assert (error.retry, error.after) == (True, 37)


@every_wire
def test_a_server_that_is_down_is_named_and_retried(bench, wire):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        error = bench.fail(wire, Say(), base_url=f"http://{address}")

    assert error.retry and address in str(error)


@every_wire
def test_the_key_is_sent_but_is_never_in_an_error(bench, wire, monkeypatch):
    monkeypatch.setenv("TEAM_KEY", "made-up-key-123\n")
    error = bench.fail(wire, Fail(401, "Incorrect key: made-up-key-123"), api_key_env="TEAM_KEY")

    assert any(value.endswith("made-up-key-123") for value in bench.seen.headers.values())
    assert "TEAM_KEY" in str(error) and "made-up-key" not in str(error)
    assert error.__cause__ is None and error.__suppress_context__


# Histories


@every_wire
@pytest.mark.parametrize("calls", [TWO_CALLS, []])
def test_signed_reasoning_goes_back_to_its_own_model_and_to_no_other(bench, wire, calls):
    reply = bench.ask(wire, Say("Adding up.", calls, thought="Private thought."))
    history = [*HELLO, *logged(reply), said("user", "Go on.")]
    signature = sign(bench.seen.model, "Private thought.")
    opaque = msgspec.json.encode([reply.native, *(call.native for call in reply.calls)]).decode()
    assert "Adding" not in opaque and '"a"' not in opaque

    bench.ask(wire, Say("Done."), history)
    assert bench.seen.all("signature") == ([signature] if calls or wire != "chat" else [])
    assert "".join(bench.seen.all("assistant")) == "Adding up."

    others = [(other, MODELS[other]) for other in WIRES if other != wire] + [(wire, MODELS[wire] + "-mini")]
    for other, name in others:
        bench.ask(other, Say("Done."), history, name=name)
        assert bench.seen.all("signature") == [] and "Private" not in json.dumps(bench.seen.body)
        assert [call[1:] for call in bench.seen.all("call")] == calls


@pytest.mark.parametrize("wire", ["responses", "anthropic", "gemini"])
def test_unsigned_reasoning_is_left_out(bench, wire):
    reply = bench.ask(wire, Say("Adding.", TWO_CALLS, thought="Private thought.", signed=False))
    bench.ask(wire, Say("Done."), [*HELLO, *logged(reply)])

    assert reply.native is None and "Private" not in json.dumps(bench.seen.body)


def test_redacted_thinking_goes_back_in_its_place(bench):
    hidden = {"type": "redacted_thinking", "data": "opaque+/=="}
    block = [{"type": "content_block_start", "index": 9, "content_block": hidden}]
    reply = bench.ask("anthropic", Say("Hi.", TWO_CALLS, edit=lambda e: [*e[:5], *block, *e[5:]]))
    bench.ask("anthropic", Say("Done."), [*HELLO, *logged(reply)])

    assert bench.seen.body["messages"][1]["content"][:2] == [{"type": "text", "text": "Hi."}, hidden]


@every_wire
@pytest.mark.parametrize("keep", [slice(1), slice(1, 2), slice(0)])
@pytest.mark.parametrize("text", ["", "Adding."])
def test_a_reply_stays_valid_when_undo_takes_calls_out(bench, wire, keep, text):
    reply = bench.ask(wire, Say(text, TWO_CALLS, thought="Two sums."))
    bench.ask(wire, Say("Done."), [*HELLO, *logged(reply, keep=keep), said("user", "Go on.")])

    assert [call[1:] for call in bench.seen.all("call")] == TWO_CALLS[keep]
    assert "".join(bench.seen.all("assistant")) == text


@every_wire
@pytest.mark.parametrize("secret", [b"hunter2", b"swordfish"])
def test_a_reply_stays_valid_when_a_secret_in_it_is_masked(bench, wire, secret):
    reply = bench.ask(wire, Say("It is swordfish.", TWO_CALLS, thought="Try hunter2."))
    masked = msgspec.json.encode(logged(reply)).replace(secret, b"[secret]")
    bench.ask(wire, Say("Done."), [*HELLO, *msgspec.json.decode(masked, type=list[Message])])

    assert secret.decode() not in json.dumps(bench.seen.body)
    assert "".join(bench.seen.all("assistant")) == reply.text.replace(secret.decode(), "[secret]")


@every_wire
def test_each_request_starts_with_the_last_even_when_the_provider_reuses_ids(bench, wire):
    history, prefix = list(HELLO), ""
    for step, ids in enumerate([("same", "same"), ("call_5", "same"), ("same", "new"), ("a", "b")]):
        reply = bench.ask(wire, Say("Adding.", TWO_CALLS, thought=f"Step {step}.", ids=ids), history)
        assert bench.seen.prefix.startswith(prefix)
        prefix = bench.seen.prefix
        history += logged(reply, first_id=2 * step + 1)
        history += [said("system", "A note."), said("user", "<system>Hurry.</system>")] * (step == 1)

    sent = ["same", "call_2", "call_5", "call_4", "call_5_", "new"]
    assert bench.seen.all("result") == [(id, f"result of call_{n}") for n, id in enumerate(sent, 1)]


def called(id, name="add", *parts):
    return Message("assistant", (*parts, ToolCall(name, {}, id)))


def result(id, text, *images, error=False):
    return Message("tool", (ToolResult(id, "add", text, error), *images))


AWKWARD = {
    "no user": [said("system", "Be brief.")],
    "users in a row": [said("user", "One."), said("user", "Two.")],
    "blank texts": [said(role, text) for text in ("", " \n") for role in ("system", "assistant", "user")],
    "no parts": [Message("user", ()), Message("assistant", ()), Message("user", ())],
    "a blank result": [*HELLO, called("call_1", "add", Text("")), result("call_1", "")],
    "a blank error": [*HELLO, called("call_1"), result("call_1", "", error=True)],
    "a user after results": [*HELLO, called("call_1"), result("call_1", "3"), said("user", "Stop.")],
    "a note after results": [*HELLO, called("call_1"), result("call_1", "3"), said("system", "Note.")],
    "the assistant first": [called("call_1"), result("call_1", "3")],
    "the assistant last": [*HELLO, said("assistant", "Hi.")],
    "assistants in a row": [*HELLO, said("assistant", "Hi."), called("call_1"), result("call_1", "3")],
    "a made-up tool name": [*HELLO, called("call_1", "multi tool.use"), result("call_1", "No.", error=True)],
    "erased opaque fields": [
        *HELLO,
        called("call_1", "add", *(Native(name, None) for name in MODELS.values())),
        result("call_1", "3"),
    ],
}


@every_wire
@pytest.mark.parametrize("history", AWKWARD)
def test_an_awkward_history_is_valid_everywhere_and_loses_no_text(bench, wire, history):
    assert bench.ask(wire, Say("Fine."), AWKWARD[history]).text == "Fine."
    assert all(message.text.strip() in json.dumps(bench.seen.body) for message in AWKWARD[history])


@every_wire
def test_images_reach_the_model_from_users_and_from_tools(bench, wire):
    both = Message("assistant", (ToolCall("add", {}, "call_1"), ToolCall("add", {}, "call_2")))
    history = [
        Message("user", (PICTURE,)),
        both,
        result("call_1", "", PICTURE),
        result("call_2", "B", PICTURE),
    ]
    bench.ask(wire, Say("Three."), history)
    first = bench.seen
    bench.ask(wire, Say("Three."), [*history, called("call_3"), result("call_3", "3")])

    assert first.all("image") == [PICTURE.data] * 3
    assert bench.seen.prefix.startswith(first.prefix)


@pytest.mark.parametrize("wire", ["anthropic", "gemini"])
def test_an_image_that_the_model_cannot_take_becomes_a_note(bench, wire):
    drawing = Image("image/x-unheard-of", PICTURE.data)
    bench.ask(wire, Say("Hm."), [*HELLO, called("call_1"), result("call_1", "Here.", drawing)])

    assert bench.seen.all("image") == [] and "left out" in bench.seen.all("result")[0][1]


def test_anthropic_is_asked_to_cache_tools_instructions_and_conversation(bench):
    bench.ask("anthropic", Say("Hi."))
    body = bench.seen.body

    assert all("cache_control" in place for place in (body["tools"][-1], body["system"][-1], body))


# Schemas


def shape(kind, size):
    properties = {"kind": {"const": kind}, size: {"type": "array"}}
    return {"type": "object", "properties": properties, "required": ["kind", size]}


@every_wire
def test_a_union_at_the_top_of_a_schema_becomes_one_object(bench, wire):
    schema = {"oneOf": [{"$ref": "#/$defs/Circle"}, shape("box", "sides")]}
    schema["$defs"] = {"Circle": shape("circle", "radii")}
    original = copy.deepcopy(schema)
    bench.ask(wire, Say("Hi."), tools=[Offer("draw", "Draw.", schema)])
    sent = bench.seen.tools["draw"]

    assert (list(sent["properties"]), sent["required"]) == (["kind", "radii", "sides"], ["kind"])
    assert "circle" in str(sent["properties"]["kind"]) and "box" in str(sent["properties"]["kind"])
    assert schema == original


@every_wire
def test_a_tool_that_cannot_be_used_is_set_aside_alone_with_one_warning(bench, wire, capsys):
    bad = {
        "scalar": {"type": "string"},
        "dangling": {"properties": {"a": {"$ref": "#/$defs/Gone"}}},
        "circular": {"$ref": "#"},
        "garbled": {"properties": ["a"]},
    }
    fussy = {"fussy": {"properties": {"filter[name]": {"type": "string"}}}}
    tools = [*(Offer(name, "", schema) for name, schema in (bad | fussy).items()), *TOOLS]
    for _ in range(2):
        bench.ask(wire, Say("Hi."), tools=tools)
    aside = bad | fussy if wire == "anthropic" else bad

    assert list(bench.seen.tools) == [tool.name for tool in tools if tool.name not in aside]
    warnings = capsys.readouterr().err.splitlines()
    assert all(f"the tool {name}: " in line for name, line in zip(aside, warnings, strict=True))


def enforced(body):
    places = [body.get(key, {}) for key in ("text", "output_config", "generationConfig")]
    return "response_format" in body or any(p.keys() & {"format", "responseJsonSchema"} for p in places)


@every_wire
def test_the_answers_schema_is_told_and_enforced_only_where_nothing_is_lost(bench, wire):
    tree = {"type": "object", "properties": {"left": {"$ref": "#/$defs/Tree"}}}
    loose = [
        {"type": "array", "items": {"type": "integer"}},
        {"type": "object", "properties": {"counts": {"type": "object"}}},
        {**tree, "$defs": {"Tree": tree}},
    ]
    for schema in [NUMBERS, *loose]:
        bench.ask(wire, Say("{}"), output=schema)

        assert msgspec.json.encode(schema).decode() in "".join(bench.seen.all("system"))
        assert enforced(bench.seen.body) == (schema is NUMBERS and wire != "chat")
        assert list(bench.seen.tools) == ["add", "now"]


# Set-up


@every_wire
def test_options_reach_the_provider_and_the_kernel(bench, wire):
    limits = {"window": 5000, "max_output": 777, "first_token": 7, "progress": 8, "timeout": 9}
    spec = plugin(MODELS[wire], **bench.provider.options(wire), **limits)[0].spec()
    bench.ask(wire, Say("Hi."), **limits, settings={"extra_headers": {"x-team": "blue"}})

    assert {name: getattr(spec, name) for name in limits} == limits
    assert ": 777" in json.dumps(bench.seen.body) and bench.seen.headers["x-team"] == "blue"


@pytest.mark.parametrize(
    "provider", ["ollama", "vllm", "cerebras", "deepseek", "fireworks", "moonshotai", "together", "zai"]
)
def test_each_named_chat_provider_holds_a_tool_conversation(bench, provider):
    name = f"{provider}:some/model:v1"
    reply = bench.ask("chat", Say("Adding.", TWO_CALLS), name=name)

    assert calls_of(reply) == TWO_CALLS and reply.usage.input == 1000
    assert bench.ask("chat", Say("Done."), [*HELLO, *logged(reply)], name=name).text == "Done."


def test_openrouter_reports_its_own_cost(bench):
    def as_openrouter(events):
        events[-1]["usage"]["cost"] = 0.5
        common = {"id": "g", "created": 1, "model": "a/b", "object": "chat.completion.chunk", "provider": "A"}
        return [common | event for event in events]

    reply = bench.ask("chat", Say("Adding.", TWO_CALLS, edit=as_openrouter), name="openrouter:a/b")

    assert calls_of(reply) == TWO_CALLS and reply.usage.usd == 0.5


def test_openai_base_url_is_honoured_and_needs_no_key(bench, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setenv("OPENAI_BASE_URL", bench.provider.url + "/v1")
    options = {"base_url": None, "api_key_env": None, "settings": {"temperature": 0.25}}

    assert bench.ask("chat", Say("Hi."), name="openai-chat:mine", **options).text == "Hi."
    assert bench.seen.body["temperature"] == 0.25


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("gpt", {}, "'provider:name'"),
        ("antropic:x", {}, "Did you mean 'anthropic'"),
        ("anthropic:x", {}, "ANTHROPIC_API_KEY"),
        ("gemini:x", {}, "GOOGLE_API_KEY"),
        ("ollama:x", {"api_key_env": "UNSET_KEY"}, "UNSET_KEY"),
        ("openai:x", {"api_key_env": "sk-pasted-key"}, "not the key itself"),
        ("openai:x", {"base_url": "localhost:8000"}, "base_url"),
        ("openai:x", {"windw": 5}, "Did you mean 'window'"),
        ("openai:x", {"window": 0}, "`window`"),
        ("openai:x", {"price": [1]}, "`price`"),
        ("openai:x", {"settings": {"temprature": 1}}, "Did you mean 'temperature'"),
        ("openai:x", {"settings": {"max_retries": 3}}, "unknown setting"),
    ],
)
def test_a_mistake_in_the_set_up_is_named_before_any_call(name, options, cause, monkeypatch):
    monkeypatch.setattr("os.environ", {})
    with pytest.raises(UsageError, match=cause) as caught:
        plugin(name, **options)

    assert "pasted" not in str(caught.value)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "google.genai", None)
    with pytest.raises(UsageError, match=r"logos-harness\[google\]"):
        plugin("google:x")


def test_describing_a_model_imports_no_providers_sdk():
    code = """if True:
        import sys
        from logos.builtin.hosted import plugin
        spec = plugin("anthropic:claude-sonnet-4-6")[0].spec()
        print(spec.window, spec.price.input, spec.price.output, {"pydantic_ai", "anthropic"} & {*sys.modules})
    """
    printed = subprocess.check_output([sys.executable, "-c", code], env={"ANTHROPIC_API_KEY": "k"}, text=True)

    assert printed == "1000000 3.0 15.0 set()\n"
