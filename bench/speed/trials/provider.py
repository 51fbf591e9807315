"""OpenAI's Chat Completions on loopback. It prints its port, and asks for a tool call until it has had enough."""

import asyncio
import json
import sys

STEPS, SECONDS = int(sys.argv[1]), float(sys.argv[2])
USAGE = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}


def reply(request):
    step = sum(message["role"] == "tool" for message in request["messages"])
    args = json.dumps({"session": request["messages"][0]["content"], "step": step})
    call = {"index": 0, "id": f"call_{step}", "type": "function", "function": {"name": "work", "arguments": args}}
    message = {"role": "assistant"} | ({"tool_calls": [call]} if step < STEPS else {"content": "done"})
    head, ending = {"id": "x", "created": 1, "model": request["model"]}, "tool_calls" if step < STEPS else "stop"
    if not request.get("stream"):
        choices = [{"index": 0, "message": message, "finish_reason": ending}]
        return "application/json", json.dumps(head | {"object": "chat.completion", "choices": choices, "usage": USAGE})
    chunks = [
        {"choices": [{"index": 0, "delta": message}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": ending}]},
        {"choices": [], "usage": USAGE},
    ]
    lines = [*(json.dumps(head | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks), "[DONE]"]
    return "text/event-stream", "".join(f"data: {line}\n\n" for line in lines)


async def serve(reader, writer):
    try:
        while head := await reader.readuntil(b"\r\n\r\n"):
            length = int(head.lower().partition(b"content-length:")[2].split()[0])
            kind, body = reply(json.loads(await reader.readexactly(length)))
            await asyncio.sleep(SECONDS)
            writer.write(
                f"HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()
            )
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main():
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=10_000)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(main())
