"""The SDK's items and responses as Logos logs them, and back."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from typing import Any

import agents
from agents import ModelResponse
from openai.types import responses

from logos.events.messages import Native, Reply, ToolCall, Usage
from logos.runtime.adapters import Args, unique
from logos.tools import shapes


def arguments_of(text: str) -> Any:
    with contextlib.suppress(ValueError):
        return json.loads(text or "{}")
    return text


def prompt_of(items: list[Any]) -> str:
    """What the user has said since anyone else did."""
    said: list[str] = []
    for item in reversed(items):
        if item.get("role") not in ("user", "system", "developer"):
            break
        parts = [{"text": content}] if isinstance(content := item["content"], str) else content
        said[:0] = [part["text"] for part in parts if part.get("text") and item["role"] == "user"]
    return "\n".join(said)


def noted(item: Args, notes: dict[str, str]) -> Args:
    """A result with word of its call's edit. Only the model sees that, since a result may be a run's output."""
    if not (item.get("type", "").endswith("call_output") and (note := notes.get(item["call_id"]))):
        return item
    if not isinstance(output := item.get("output") or "", list):
        return item | {"output": f"{note}\n{output}"}
    if item["type"] == "shell_call_output":
        return item | {"output": [output[0] | {"stdout": f"{note}\n{output[0]['stdout']}"}, *output[1:]]}
    return item | {"output": [{"type": "input_text", "text": note}, *output]}


def usage_of(data: Args) -> agents.Usage:
    usage: agents.Usage = shapes.adapter(agents.Usage).validate_python({k: v for k, v in data.items() if v is not None})
    return usage


def as_reply(response: ModelResponse, taken: set[str]) -> Reply:
    output: list[Args] = [
        item.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False) | {"type": item.type}
        for item in response.output
    ]
    calls = [item for item in output if item["type"] == "function_call"]
    for call in calls:
        call["call_id"] = unique(call.get("call_id"), taken)
    text = "".join(part.get("text", "") for item in output if item["type"] == "message" for part in item["content"])
    used = response.usage
    native = {"output": output, "usage": shapes.adapter(agents.Usage).dump_python(used, mode="json", warnings=False)}
    native |= {
        name: getattr(response, name)
        for name in ("response_id", "request_id", "raw_usage", "checkpoint_reason", "end_turn")
    }
    return Reply(
        text,
        [ToolCall(call["name"], arguments_of(call["arguments"]), call["call_id"]) for call in calls],
        Usage(used.input_tokens, used.output_tokens, used.input_tokens_details.cached_tokens)
        if used.total_tokens
        else None,
        Native("openai-agents", {name: value for name, value in native.items() if value is not None}),
    )


def as_response(reply: Reply, key: str) -> ModelResponse:
    if reply.native:
        data = dict(reply.native.data)
    else:  # A person has written it, for a fork.
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        said = [{"type": "message", "id": f"msg_{key}", "role": "assistant", "status": "completed", "content": content}]
        calls = [
            {
                "type": "function_call",
                "name": call.name,
                "arguments": json.dumps(call.args),
                "call_id": call.id or f"{key}-{number}",
            }
            for number, call in enumerate(reply.calls)
        ]
        data = {"output": said * bool(reply.text) + calls, "usage": {}}
    response = ModelResponse([], usage_of(data.pop("usage")), data.pop("response_id", None))
    vars(response).update(data, output=responses.Response.model_construct(output=data["output"]).output)
    return response


def as_events(response: ModelResponse) -> Iterator[Any]:
    """A recorded reply as a stream."""
    numbers = itertools.count()

    def event(kind: Any, type: str, **fields: Any) -> Any:
        return kind.model_construct(type=f"response.{type}", sequence_number=next(numbers), **fields)

    whole: Args = {"id": response.response_id or "", "object": "response", "output": []}
    yield event(responses.ResponseCreatedEvent, "created", response=whole)
    for index, item in enumerate(response.output):
        at = {"output_index": index, "item_id": getattr(item, "id", None)}
        yield event(responses.ResponseOutputItemAddedEvent, "output_item.added", output_index=index, item=item)
        for number, part in enumerate(item.content if item.type == "message" else ()):
            if part.type == "output_text":
                yield event(
                    responses.ResponseTextDeltaEvent,
                    "output_text.delta",
                    **at,
                    content_index=number,
                    delta=part.text,
                    logprobs=[],
                )
        if item.type == "function_call":
            yield event(
                responses.ResponseFunctionCallArgumentsDeltaEvent,
                "function_call_arguments.delta",
                **at,
                delta=item.arguments,
            )
        yield event(responses.ResponseOutputItemDoneEvent, "output_item.done", output_index=index, item=item)
    used = shapes.adapter(agents.Usage).dump_python(
        response.usage, exclude={"requests", "request_usage_entries"}, warnings=False
    )
    yield event(responses.ResponseCompletedEvent, "completed", response=whole | {"status": "completed", "usage": used})
