"""A strict stand-in for the hosted providers: one loopback server that speaks their four wire formats.

    with Provider() as provider:
        provider.script(Say(calls=[("add", {"a": 1, "b": 2})], thought="Add them."), Say("3"))
        model = Plugin(MODELS["anthropic"], **provider.options("anthropic"))

Like the real ones, it answers 400 to a call without its result, a result without its call, a repeated id, a
blank text, a picture or a schema that it cannot use, and a signature that is not the one it gave that model.
"""

import base64
import hashlib
import io
import itertools
import json
import re
import select
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import PIL.Image

MODELS = {
    "chat": "openai-chat:gpt-5.6-luna",
    "responses": "openai:gpt-5.6-terra",
    "anthropic": "anthropic:claude-sonnet-4-6",
    "gemini": "google:gemini-3.8-flash",
}
WIRES = list(MODELS)
LOOSE = (500, 65_535, 20 << 20)  # Pictures in a request, pixels on a side, and bytes in one.
UNSIGNED = b"skip_thought_signature_validator"  # What Gemini takes for a call that it did not make.


@dataclass
class Say:
    """A reply. A call's arguments are a dict, or a string that is sent as it is."""

    text: str = ""
    calls: Sequence[tuple[str, dict | str]] = ()
    thought: str = ""
    signed: bool = True
    usage: tuple[int, int, int] | None = (1000, 50, 400)  # In, out, and how much of the input was cached.
    finish: str = "stop"  # Or "length", or "refusal".
    ids: Sequence[str] = ()  # The provider's ids for the calls. By default each is new.
    edit: Callable[[list[dict]], list[dict]] | None = None  # Rewrites the stream's events.
    cut: int | None = None  # Ends the body after this many bytes,
    drop: bool = False  # by dropping the connection, not by ending the response.
    stall: int | None = None  # After this many events, sends only pings until `release` is set.
    release: threading.Event = field(default_factory=threading.Event)
    pace: float = 0.0  # Seconds between events.


@dataclass
class Fail:
    status: int
    message: str = "Something went wrong"
    code: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    details: Sequence[dict] = ()  # Gemini's.
    body: object = None  # In place of the format's usual one.


@dataclass
class Seen:
    """A request. `items` is its conversation in one form for all formats, as (kind, value) pairs."""

    wire: str
    model: str
    headers: dict[str, str]
    body: dict
    items: list[tuple[str, object]] = field(default_factory=list)
    tools: dict[str, dict] = field(default_factory=dict)
    sent: bytes = b""
    hung_up: bool = False
    path: str = ""

    def all(self, kind):
        """Kinds: system, user, image, file, assistant, signature, call (id, name, args) and result (id, text)."""
        return [value for found, value in self.items if found == kind]

    @property
    def prefix(self):
        """The bytes of all that a provider caches, open at the end, so that a later request extends them."""
        keys = ("tools", "system", "instructions", "systemInstruction", "messages", "input", "contents")
        return json.dumps([self.body[key] for key in keys if key in self.body]).removesuffix("]]")


class Refused(Exception):
    pass


def need(condition, problem):
    if not condition:
        raise Refused(problem)


def sign(model, thought):
    return base64.b64encode(b"\xfb\xff" + hashlib.sha256(f"{model}/{thought}".encode()).digest()[:10]).decode()


def picture(width=8, height=8, format="PNG", mode="RGB", color="red", **options):
    PIL.Image.new(mode, (width, height), color).save(saved := io.BytesIO(), format, **options)
    return saved.getvalue()


def halves(value):
    text = value if isinstance(value, str) else json.dumps(value)
    return [piece for piece in (text[: len(text) // 2], text[len(text) // 2 :]) if piece]


# What each format sends.


def chat_events(say, model, ids):
    deltas = [{"reasoning_content": say.thought}] if say.thought else []
    deltas += [{"content": piece} for piece in halves(say.text)]
    for index, (id, (name, args)) in enumerate(zip(ids, say.calls, strict=True)):
        head = {"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": ""}}
        if say.thought and say.signed and index == 0:
            head["extra_content"] = {"google": {"thought_signature": sign(model, say.thought)}}
        pieces = [head, *({"index": index, "function": {"arguments": piece}} for piece in halves(args))]
        deltas += [{"tool_calls": [piece]} for piece in pieces]
    for delta in deltas:
        yield {"choices": [{"index": 0, "delta": delta}]}
    reasons = {"stop": "tool_calls" if say.calls else "stop", "length": "length", "refusal": "content_filter"}
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": reasons[say.finish]}]}
    if say.usage:
        usage = {"prompt_tokens": say.usage[0], "completion_tokens": say.usage[1]}
        usage |= {
            "total_tokens": sum(say.usage[:2]),
            "prompt_tokens_details": {"cached_tokens": say.usage[2]},
        }
        yield {"choices": [], "usage": usage}


def responses_events(say, model, ids):
    def event(kind, **fields):
        return {"type": f"response.{kind}", **fields}

    response = {"id": "resp_1", "created_at": 1, "model": model, "output": []}
    yield event("created", response={**response, "status": "in_progress"})
    if say.thought:
        item = {"type": "reasoning", "id": f"rs_{say.thought.encode().hex()[:16]}", "summary": []}
        yield event("output_item.added", item=item)
        at = {"item_id": item["id"], "summary_index": 0}
        yield event("reasoning_summary_part.added", **at, part={"type": "summary_text", "text": ""})
        yield event("reasoning_summary_text.delta", **at, delta=say.thought)
        signature = sign(model, say.thought) if say.signed else None
        yield event("output_item.done", item={**item, "encrypted_content": signature})
    if say.text:
        yield event("output_item.added", item={"type": "message", "id": "msg_1", "content": []})
        for piece in halves(say.text):
            yield event("output_text.delta", item_id="msg_1", content_index=0, delta=piece)
    for index, (id, (name, args)) in enumerate(zip(ids, say.calls, strict=True)):
        item = {
            "type": "function_call",
            "id": f"fc_{index}{id}",
            "call_id": id,
            "name": name,
            "arguments": "",
        }
        yield event("output_item.added", item=item)
        for piece in halves(args):
            yield event("function_call_arguments.delta", item_id=item["id"], delta=piece)
    if say.usage:
        response["usage"] = {"input_tokens": say.usage[0], "output_tokens": say.usage[1]}
        response["usage"]["input_tokens_details"] = {"cached_tokens": say.usage[2]}
    if say.finish != "stop":
        reason = {"length": "max_output_tokens", "refusal": "content_filter"}[say.finish]
        response["incomplete_details"] = {"reason": reason}
    status = "completed" if say.finish == "stop" else "incomplete"
    yield event(status, response={**response, "status": status})


def anthropic_events(say, model, ids):
    used, out, cached = say.usage or (0, 0, 0)
    usage = {"input_tokens": used - cached, "output_tokens": 0, "cache_read_input_tokens": cached}
    yield {"type": "message_start", "message": {"id": "msg_1", "model": model, "content": [], "usage": usage}}
    blocks = []
    if say.thought:
        deltas = [{"type": "thinking_delta", "thinking": say.thought}]
        deltas += [{"type": "signature_delta", "signature": sign(model, say.thought)}] * say.signed
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if say.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in halves(say.text)]
        blocks.append(({"type": "text", "text": ""}, deltas))
    for id, (name, args) in zip(ids, say.calls, strict=True):
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in halves(args)]
        blocks.append(({"type": "tool_use", "id": id, "name": name, "input": {}}, deltas))
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    reasons = {"stop": "tool_use" if say.calls else "end_turn", "length": "max_tokens", "refusal": "refusal"}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": reasons[say.finish]},
        "usage": {"output_tokens": out},
    }
    yield {"type": "message_stop"}


def gemini_events(say, model, ids):
    parts = [{"text": piece} for piece in halves(say.text)]
    calls = [
        {"functionCall": {"id": id, "name": name, "args": args}}
        for id, (name, args) in zip(ids, say.calls, strict=True)
    ]
    if say.thought and say.signed:
        (calls[0] if calls else parts[-1])["thoughtSignature"] = sign(model, say.thought)
    for part in [{"text": say.thought, "thought": True}] * bool(say.thought) + parts + calls:
        yield {"candidates": [{"content": {"role": "model", "parts": [part]}}], "modelVersion": model}
    reason = {"stop": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}[say.finish]
    last = {"candidates": [{"finishReason": reason}], "modelVersion": model}
    if say.usage:
        counts = ("promptTokenCount", "candidatesTokenCount", "cachedContentTokenCount")
        last["usageMetadata"] = dict(zip(counts, say.usage, strict=True))
    yield last


def whole(wire, say, model, ids):
    """OpenAI's reply to a request that is not for a stream."""
    used, out, cached = say.usage or (0, 0, 0)
    calls = [
        (id, {"name": name, "arguments": "".join(halves(args))})
        for id, (name, args) in zip(ids, say.calls, strict=True)
    ]
    if wire == "chat":
        message = {"role": "assistant", "content": say.text or None}
        message["tool_calls"] = [{"id": id, "type": "function", "function": call} for id, call in calls] or None
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
        usage = {"prompt_tokens": used, "completion_tokens": out, "prompt_tokens_details": {"cached_tokens": cached}}
        body = {"object": "chat.completion", "created": 1, "choices": [choice]}
    else:
        content = [{"type": "output_text", "text": say.text, "annotations": []}]
        output = [{"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}]
        output = output * bool(say.text) + [{"type": "function_call", "call_id": id, **call} for id, call in calls]
        usage = {"input_tokens": used, "output_tokens": out, "input_tokens_details": {"cached_tokens": cached}}
        usage["output_tokens_details"] = {"reasoning_tokens": 0}
        body = {"object": "response", "created_at": 1, "status": "completed", "output": output}
    return {"id": "resp_1", "model": model, "usage": usage | {"total_tokens": used + out}, **body}


def frame(wire, event):
    name = f"event: {event['type']}\n" if wire == "anthropic" else ""
    return f"{name}data: {json.dumps(event, separators=(',', ':'))}\n\n".encode()


def error_body(wire, fail):
    if wire == "gemini":
        error = {"code": fail.status, "status": fail.code or "UNKNOWN", "details": list(fail.details)}
    else:
        error = {"type": fail.code or "api_error", "code": fail.code}
    return {"type": "error", "error": {**error, "message": fail.message}}


# What each format accepts.


def pdf(media_type, data):
    raw = base64.b64decode(data, validate=True)
    need(media_type == "application/pdf" and raw.startswith(b"%PDF-"), "unsupported file")
    need(b"/Encrypt" not in raw, "the PDF is password protected")
    return raw


def document(pages=1, **options):
    sheets = [PIL.Image.new("1", (8, 8)).convert("L") for _ in range(pages)]
    sheets[0].save(saved := io.BytesIO(), "PDF", save_all=True, append_images=sheets[1:], **options)
    return saved.getvalue()


def attached(kind, media_type, data):
    return (kind, data) if media_type.startswith("image/") else ("file", pdf(media_type, data))


def anthropic_source(kind, block):
    source = block["source"]
    need(source["type"] == "base64", "unsupported source")
    need((block["type"] == "image") == source["media_type"].startswith("image/"), "wrong type of block")
    return attached(kind, source["media_type"], source["data"])


def openai_content(role, content):
    for part in [{"text": content}] if isinstance(content, str) else content or ():
        if "image_url" in part:
            need(role in ("user", "output"), "images are allowed only in user messages")
            url = part["image_url"]
            yield "image", (url if isinstance(url, str) else url["url"]).partition(",")[2]
        elif part.get("type") in ("file", "input_file"):
            need(role in ("user", "output"), "files are allowed only in user messages")
            file = part["file"] if part["type"] == "file" else part
            need(file["filename"].endswith(".pdf"), "a file needs its name")
            yield "file", pdf(*file["file_data"].removeprefix("data:").split(";base64,"))
        elif role != "output":
            yield {"developer": "system"}.get(role, role), part["text"]


def read_chat(seen):
    body = seen.body
    is_counted = not body.get("stream") or body.get("stream_options", {}).get("include_usage")
    need(is_counted, "this mock insists on being asked for usage")
    seen.tools = {tool["function"]["name"]: tool["function"]["parameters"] for tool in body.get("tools", ())}
    for message in body["messages"]:
        if message["role"] == "tool":
            need(isinstance(message["content"], str), "a tool message holds only text")
            yield "result", (message["tool_call_id"], message["content"])
            continue
        need(message.get("content") or message.get("tool_calls"), "a message needs content or tool_calls")
        yield from openai_content(message["role"], message.get("content"))
        for call in message.get("tool_calls", ()):
            if "extra_content" in call:
                yield "signature", call["extra_content"]["google"]["thought_signature"]
            yield "call", (call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]))


def read_responses(seen):
    body = seen.body
    seen.tools = {tool["name"]: tool["parameters"] for tool in body.get("tools", ())}
    if body.get("instructions"):
        yield "system", body["instructions"]
    reasoned = False
    for item, following in itertools.pairwise([*body["input"], {}]):
        kind = item.get("type", "message")
        if kind == "reasoning":
            thought = "".join(part["text"] for part in item["summary"])
            need(item.get("encrypted_content") == sign(seen.model, thought), "reasoning could not be verified")
            need("id" in following, "reasoning was provided without its required following item")
            reasoned = True
            yield "signature", item["encrypted_content"]
        elif kind == "function_call":
            need(reasoned or "id" not in item, "function_call was provided without its required reasoning")
            yield "call", (item["call_id"], item["name"], json.loads(item["arguments"]))
        elif kind == "function_call_output":
            output, reasoned = item["output"], False
            text = output if isinstance(output, str) else "".join(part.get("text", "") for part in output)
            yield "result", (item["call_id"], text)
            yield from (({"image": "attached"}.get(kind, kind), one) for kind, one in openai_content("output", output))
        else:
            yield from openai_content(item["role"], item["content"])


def read_anthropic(seen):
    body = seen.body
    seen.tools = {tool["name"]: tool["input_schema"] for tool in body.get("tools", ())}
    for schema in seen.tools.values():
        need(all(re.fullmatch(r"[\w.-]{1,64}", key, re.A) for key in schema["properties"]), "bad property key")
    need(body.get("max_tokens"), "max_tokens is required")
    need(json.dumps(body).count('"cache_control"') <= 4, "at most 4 blocks may have cache_control")
    system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
    for message in [*system, *body["messages"]]:
        content = message["content"]
        need(content, "all messages must have non-empty content")
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            match block["type"]:
                case "text":
                    yield message["role"], block["text"]
                case "image" | "document":
                    yield anthropic_source("image", block)
                case "thinking":
                    need(block["signature"] == sign(seen.model, block["thinking"]), "invalid signature")
                    need(block is not content[-1], "the final block cannot be thinking")
                    yield "signature", block["signature"]
                case "tool_use":
                    need(re.fullmatch(r"[\w-]+", block["id"], re.A), "bad tool_use id")
                    yield "call", (block["id"], block["name"], block["input"])
                case "tool_result":
                    texts = [part["text"] for part in block["content"] if part["type"] == "text"]
                    need(all(text.strip() for text in texts), "text blocks must not be blank")
                    yield "result", (block["tool_use_id"], "".join(texts))
                    yield from (anthropic_source("attached", p) for p in block["content"] if "source" in p)


def read_gemini(seen):
    def standard(data):  # The SDK sends bytes in the URL-safe alphabet.
        return data.replace("-", "+").replace("_", "/")

    def inline(kind, blob):
        return attached(kind, blob.get("mimeType") or blob["mime_type"], standard(blob["data"]))

    body = seen.body
    for declared in (f for tool in body.get("tools", ()) for f in tool["functionDeclarations"]):
        seen.tools[declared["name"]] = declared.get("parametersJsonSchema") or declared["parameters_json_schema"]
    yield from (("system", part["text"]) for part in body.get("systemInstruction", {}).get("parts", ()))
    for before, content in itertools.pairwise([{"role": "model", "parts": []}, *body["contents"]]):
        parts = content["parts"]
        need(parts, "contents.parts must not be empty")
        if calls := [part for part in parts if "functionCall" in part]:
            need(before["role"] == "user", "a function call turn must follow a user or function response turn")
            need("thoughtSignature" in calls[0], "function call is missing a thought_signature")
        if asked := sum("functionCall" in part for part in before["parts"]):
            need(asked == sum("functionResponse" in part for part in parts), "responses must equal calls")
        for part in parts:
            signature = standard(part.get("thoughtSignature", ""))
            if signature and base64.b64decode(signature) != UNSIGNED:
                yield "signature", signature
            if call := part.get("functionCall"):
                yield "call", (call["id"], call["name"], call["args"])
            elif result := part.get("functionResponse"):
                yield "result", (result["id"], " ".join(map(str, result["response"].values())))
                for inner in result.get("parts", ()):
                    yield inline("attached", inner.get("inlineData") or inner["inline_data"])
            elif "inlineData" in part:
                yield inline("image", part["inlineData"])
            else:
                yield {"model": "assistant"}.get(content["role"], "user"), part["text"]


def check_conversation(items):
    spoken = [kind for kind, _ in items if kind != "system"]
    need(spoken and spoken[0] in ("user", "image"), "the conversation must start with the user")
    need(spoken[-1] not in ("assistant", "signature"), "the conversation must end with the user")
    open_calls, used, answering = set(), set(), False
    for kind, value in items:
        if kind == "call":
            need(not (answering and open_calls), f"calls without results: {open_calls}")
            need(value[0] not in used, f"call ids must be unique: {value[0]}")
            need(re.fullmatch(r"[\w-]{1,64}", value[1], re.A), f"bad tool name: {value[1]}")
            need(isinstance(value[2], dict), "arguments must be an object")
            used.add(value[0])
            open_calls.add(value[0])
            answering = False
        elif kind == "result":
            need(value[0] in open_calls, f"a result without its call: {value[0]}")
            open_calls.remove(value[0])
            answering = True
        elif kind in ("system", "user", "assistant", "image"):
            need(value.strip(), "text must not be blank")
            need(
                not open_calls or (kind == "assistant" and not answering),
                f"calls without results: {open_calls}",
            )
    need(not open_calls, f"calls without results: {open_calls}")


def check_pictures(seen):
    """By the limits that each provider documents."""
    pictures, body = seen.all("image"), json.dumps(seen.body)
    labels = re.findall(r'"(?:data:)?image/([\w.+-]+)', body)
    most, side, chars = {"anthropic": (100, 2000 if len(pictures) > 20 else 8000, 5 << 20)}.get(seen.wire, LOOSE)
    need(len(pictures) <= most, "too many images")
    need(len(body) <= {"gemini": 20, "anthropic": 32}.get(seen.wire, 50) * 10**6, "the request is too big")
    for data, label in zip(pictures, labels, strict=True):
        picture = PIL.Image.open(io.BytesIO(base64.b64decode(data, validate=True)))
        need(label == picture.format.lower(), "the image does not match its media type")
        need(label in ("png", "jpeg", "webp") or (label == "gif" and seen.wire != "gemini"), "unsupported image")
        need(not getattr(picture, "is_animated", False), "animated images are not supported")
        need(max(picture.size) <= side and len(data) <= chars, "the image exceeds the maximum size")
        picture.load()


def check_schema(schema):
    need(schema.get("type") == "object", "a tool's schema must be an object")
    need(not schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "not"}, "no unions at the top of a schema")
    for ref in re.findall(r'"\$ref": "([^"]*)"', json.dumps(schema)):
        need(ref == "#" or ref.removeprefix("#/$defs/") in schema.get("$defs", ()), f"unknown reference {ref}")
    for name, value in schema["properties"].items():
        need(value.get("type") != "array" or "items" in value, f"the array {name} is missing items")


FORMATS = {
    "chat": ("/v1/chat/completions", read_chat, chat_events),
    "responses": ("/v1/responses", read_responses, responses_events),
    "anthropic": ("/v1/messages", read_anthropic, anthropic_events),
    "gemini": ("/v1beta/models/", read_gemini, gemini_events),
}


class Provider(ThreadingHTTPServer):
    """Answers each valid request with its script's next step: a `Say`, a `Fail`, or a function giving one."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.changed = threading.Condition()
        self.closed = False
        self.pages = {}  # For other paths, functions from a request's body to its answer, or to a `Fail`.
        self.signatures = set()
        self.numbers = itertools.count(1)
        self.script()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed = True
        self.shutdown()
        self.server_close()

    def options(self, wire):
        """The model options that point at this server, with no key from the environment."""
        return {"base_url": self.url + ("/v1" if wire in ("chat", "responses") else ""), "api_key_env": ""}

    def script(self, *steps):
        """Start afresh. `requests` then lists what arrives, and `refused` what was wrong with any of it."""
        self.steps, self.requests, self.refused = list(steps), [], []

    def wait_for(self, condition):
        with self.changed:
            assert self.changed.wait_for(condition, 60), "The provider waited in vain."

    def notify(self):
        with self.changed:
            self.changed.notify_all()

    def accept(self, seen):
        try:
            items = list(FORMATS[seen.wire][1](seen))
            check_conversation(items)
            seen.items = [("image" if kind == "attached" else kind, value) for kind, value in items]
            if seen.all("image"):
                check_pictures(seen)
            for schema in seen.tools.values():
                check_schema(schema)
            for signature in seen.all("signature"):
                need((seen.model, signature) in self.signatures, "a signature that this model did not make")
            need(self.steps, "the script has ended")
            step = self.steps.pop(0)
            return step(seen) if callable(step) else step
        except (Refused, KeyError, TypeError, ValueError, OSError) as problem:
            self.refused.append(repr(problem))
            return Fail(400, repr(problem), "invalid_request_error")
        finally:
            self.requests.append(seen)
            self.notify()

    def ids(self, say):
        return say.ids or [f"id{next(self.numbers):04}" for _ in say.calls]

    def frames(self, wire, model, say):
        self.signatures.add((model, sign(model, say.thought)))
        events = list(FORMATS[wire][2](say, model, self.ids(say)))
        frames = [frame(wire, event) for event in (say.edit(events) if say.edit else events)]
        return frames + [b"data: [DONE]\n\n"] * (wire == "chat")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def page(self, body=None):
        answer = self.server.pages.get(self.path, lambda _: Fail(404, f"No such path: {self.path}"))(body)
        self.fail("chat", answer if isinstance(answer, Fail) else Fail(200, body=answer))

    do_GET = page

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])).decode())
        asked = re.sub(r"^/openai/deployments/[^/]+", "/v1", self.path)  # Azure's.
        wire = next((wire for wire, (path, *_) in FORMATS.items() if asked.startswith(path)), None)
        if wire is None:
            return self.page(body)
        model = body.get("model") or self.path.rpartition("/")[2].partition(":")[0]
        seen = Seen(wire, model, {key.lower(): value for key, value in self.headers.items()}, body, path=self.path)
        step = self.server.accept(seen)
        if isinstance(step, Fail):
            return self.fail(wire, step)
        if wire in ("chat", "responses") and not body.get("stream"):
            return self.fail(wire, Fail(200, body=whole(wire, step, model, self.server.ids(step))))
        try:
            return self.stream(seen, step)
        except ConnectionError:
            seen.hung_up = self.close_connection = True
            return self.server.notify()

    def start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def fail(self, wire, fail):
        body = json.dumps(fail.body or error_body(wire, fail)).encode()
        self.start(fail.status, {"content-type": "application/json", "content-length": len(body), **fail.headers})
        self.wfile.write(body)

    def stream(self, seen, say):
        frames = self.server.frames(seen.wire, seen.model, say)
        seen.sent = b"".join(frames)[: say.cut]
        self.start(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        ping = frame("anthropic", {"type": "ping"}) if seen.wire == "anthropic" else b": ping\n\n"
        for index, data in enumerate(frames if say.stall is not None or say.pace else [seen.sent]):
            while index == say.stall and not (self.server.closed or say.release.wait(0.02)):
                self.chunk(b"\n" if seen.wire == "gemini" else ping)  # Gemini sends no comments.
            if say.pace:
                select.select([self.connection], [], [], say.pace)
            if data:
                self.chunk(data)
        if say.drop:
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)
        else:
            self.chunk(b"")

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
