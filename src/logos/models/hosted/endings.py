"""Whether a reply is whole. Part of one can look like all of it, such as two calls of three, so none of it is used."""

import re
from collections.abc import AsyncIterator
from typing import Any

from pydantic_ai.messages import ModelResponse

from logos.models.hosted.endpoint import Endpoint, Wire
from logos.models.hosted.failures import cut_short, quote, too_large
from logos.tools import ModelError

CALLING = ("tool_calls", "function_call", "tool_use")
WHOLE: dict[Wire, tuple[str, ...]] = {
    # Together and TGI have words of their own, and gateways pass on those of the provider behind them.
    "chat": ("stop", "eos", "eos_token", "stop_sequence", "end_turn", *CALLING),
    "responses": ("completed",),
    "anthropic": ("end_turn", "stop_sequence", "tool_use"),
    "gemini": ("stop",),
    "other": ("stop", "tool_call"),  # In pydantic-ai's own words.
}
OUT_OF_TOKENS = ("length", "max_tokens")
OUT_OF_WINDOW = ("model_context_window_exceeded", "model_length")
# OpenRouter calls every reason that it does not know a stop, and gives the real one beside it.
UPSTREAM_TROUBLE = re.compile(r"abort|cancel|error|fail|malformed|incomplete|insufficient|length|max_|exceed|safety")


class Ending:
    """What one stream says of its own end, including that which pydantic-ai passes over."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.reasons: list[str] = []
        self.flaw = ""
        self.fingerprint: str | None = None
        self._calls = 0  # How many the provider says that it made.
        self._starts = 0
        self._open: set[int] = set()

    def see_choice(self, choice: Any) -> None:
        """Of the chat format."""
        if choice.finish_reason:
            upstream = str(getattr(choice, "native_finish_reason", "")).lower()
            self.reasons += [upstream] * bool(UPSTREAM_TROUBLE.search(upstream)) + [str(choice.finish_reason).lower()]
            self.flaw = ""
        elif self.reasons and choice.delta and (choice.delta.content or choice.delta.tool_calls):
            self.flaw = "it went on after its end"

    def see_event(self, event: Any) -> None:
        """Of Anthropic's format, or the Responses API's."""
        match getattr(event, "type", ""):
            case "message_start" | "response.created":
                self._starts += 1
                if self._starts > 1:
                    self.flaw = "it began twice"
            case "content_block_start" if event.content_block.type in ("text", "tool_use"):
                self._open.add(event.index)
            case "content_block_stop":
                self._open.discard(event.index)
            case "response.output_item.done":
                self._see_item(event.item)
            case "response.completed":
                for item in event.response.output or ():
                    self._see_item(item)
                    self._calls += item.type == "function_call"
                if event.response.error:
                    self.flaw = "it came with an error"

    def _see_item(self, item: Any) -> None:
        if item.type in ("message", "function_call") and item.status == "incomplete":
            self.flaw = "a part of it is marked as incomplete"

    def require_whole(self, response: ModelResponse, window: int) -> None:
        endpoint, details, used = self.endpoint, response.provider_details or {}, response.usage
        reasons = self.reasons or [str(details.get("finish_reason") or "").lower()]
        if endpoint.wire == "other":  # A model with no server gives no reason, and has no stream that could break.
            reasons = [response.finish_reason or ("" if endpoint.url else "stop")]
        odd = next((reason for reason in reasons if reason not in WHOLE[endpoint.wire]), None)
        said = str(details.get("refusal") or odd or "no reason given")
        is_cut = response.finish_reason == "length" or odd in OUT_OF_TOKENS
        if odd in OUT_OF_WINDOW or (is_cut and 2 * used.input_tokens > window and used.total_tokens + 1 >= window):
            raise too_large(endpoint, "Its window was full in mid-reply.")
        if is_cut:
            raise ModelError(f"{endpoint.name} ran out of output tokens in mid-reply. Raise its `max_output`.")
        if response.finish_reason == "content_filter" or odd == "content_filter":
            raise ModelError(f"{endpoint.name} declined to answer: {quote(said, endpoint)}")
        if odd:
            raise ModelError(f"{endpoint.name} did not finish its reply: {quote(said, endpoint)}", retry=True)
        if odd == "" or response.state != "complete" or self._open:
            raise cut_short(endpoint)
        if len(response.tool_calls) < max(self._calls, reasons[-1] in CALLING):
            self.flaw = "it lacks a call that it announced"
        if self.flaw:
            raise ModelError(f"{endpoint.name} sent a broken reply: {self.flaw}.", retry=True)


class Watched:
    """Stands in for a stream's source, and shows each event to an `Ending`."""

    def __init__(self, events: Any, ending: Ending) -> None:
        self._events, self._ending = events, ending

    def __getattr__(self, name: str) -> Any:
        return getattr(self._events, name)

    async def __aiter__(self) -> AsyncIterator[Any]:
        async for event in self._events:
            self._ending.see_event(event)
            yield event
