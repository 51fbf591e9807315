"""What OpenAI's Responses API lists beside its messages: calls of many kinds, their results, and bookkeeping."""

from typing import Any, Final, NamedTuple

UNSAID: Final = (  # These hold nothing that was said or done, or hold it encrypted.
    *("reasoning", "reasoning_deadline", "compaction", "compaction_trigger", "item_reference"),
    *("configuration_update", "additional_tools", "current_time_reminder"),
)
CALLS: Final = ("program", "mcp_list_tools", "mcp_approval_request")  # Beside every type that ends in `_call`.
ANSWERED_LATER: Final = ("function_call", "custom_tool_call", "tool_search_call", "mcp_approval_request")
ENVELOPE: Final = (
    *("type", "id", "call_id", "approval_request_id", "status", "error"),
    *("caller", "created_by", "execution", "fingerprint"),
)
RESULTS: Final = ("output", "outputs", "result", "results", "tools")


class CallItem(NamedTuple):
    id: Any
    name: Any
    args: Any


class ResultItem(NamedTuple):
    id: Any
    content: Any
    error: bool


def parts(item: dict[str, Any]) -> list[CallItem | ResultItem]:
    """A tool that OpenAI runs itself has its call and its result in one item. Empty for an unknown type."""
    kind = str(item.get("type"))
    if kind.endswith("_output") or kind == "mcp_approval_response":
        by_id = kind == "local_shell_call_output"  # Any other's `id` is its own, and not its call's.
        return [result(item.get("call_id") or item.get("id" if by_id else "approval_request_id"), item)]
    if not (kind.endswith("_call") or kind in CALLS):
        return []
    id = item.get("id" if kind == "mcp_approval_request" else "call_id")
    if kind in ("function_call", "custom_tool_call", "mcp_call"):
        call = CallItem(id, item.get("name"), item.get("arguments", item.get("input")))
    else:
        call = CallItem(id, kind.removesuffix("_call"), fields(item, *RESULTS))
    if "call_id" in item or kind in ANSWERED_LATER:
        return [call]
    id = item.get("id") or kind  # Its result comes next, so no other call can take that.
    return [call._replace(id=id), result(id, {key: item[key] for key in (*ENVELOPE, *RESULTS) if key in item})]


def fields(item: dict[str, Any], *but: str) -> dict[str, Any]:
    return {key: value for key, value in item.items() if key not in (*ENVELOPE, *but) and value is not None}


def result(id: Any, item: dict[str, Any]) -> ResultItem:
    found = (item[key] for key in RESULTS if item.get(key) is not None)
    content = item.get("error") or next(found, fields(item) or item.get("status"))
    if item["type"] == "image_generation_call" and content and content == item.get("result"):
        kind = {"/9j/": "jpeg", "UklG": "webp"}.get(str(content)[:4], "png")
        content = {"type": "image", "image_url": f"data:image/{kind};base64,{content}"}
    if isinstance(content, dict) and "image_url" in content:  # Such as a computer's screenshot.
        content = [content]
    is_failed = str(item.get("status")).strip().lower() == "failed"
    return ResultItem(id, content, is_failed or bool(item.get("error")) or item.get("approve") is False)
