"""A request to a model as a step of the session."""

import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import Any, Final

from langchain.agents.middleware import ModelResponse
from langchain_core import messages as lc
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphBubbleUp

from logos.events.messages import Native, Reply, ToolCall, Usage
from logos.events.values import as_text
from logos.langchain.threads import MARK, Messages, last_reply, mark_of, skip_what_is_held
from logos.langchain.values import packed, unpacked
from logos.runtime.adapters import digest, passing_as, unique
from logos.runtime.session_api import Session, StepOptions
from logos.tools.call import current_call

PROVIDERS: Final = {"langchain_openai": "openai:", "langchain_anthropic": "anthropic:"}

watcher: ContextVar[BaseCallbackHandler | None] = ContextVar("logos.watcher", default=None)
register_configure_hook(watcher, inheritable=True)


class Watcher(BaseCallbackHandler):
    """Shows a stream in the console."""

    run_inline = True

    def __init__(self) -> None:
        self._call = current_call()

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        self._call.stream(chunk.text if chunk else str(token))


class Replay(BaseChatModel):
    """Gives a recorded reply to whoever listens to the graph, as the model did."""

    reply: lc.AIMessage

    @property
    def _llm_type(self) -> str:
        return "logos-replay"

    def _generate(self, messages: Any, stop: Any = None, run_manager: Any = None, **_: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self.reply.model_copy(deep=True))])

    def _stream(self, messages: Any, stop: Any = None, run_manager: Any = None, **_: Any) -> Iterator[Any]:
        fields = self.reply.model_dump(exclude={"type"})
        yield ChatGenerationChunk(message=lc.AIMessageChunk(**fields, chunk_position="last"))


class Asking:
    """One model request. Its key stands for the reply before it, so it is found again from any checkpoint."""

    def __init__(self, session: Session, model: Any, history: Messages) -> None:
        self._session, self._history, self._is_sent = session, history, False
        reply, prompt = last_reply(history)
        self._key = digest([mark_of(reply).get("step"), mark_of(reply) and reply and reply.id, prompt])
        model = getattr(model, "bound", model)
        name = getattr(model, "model_name", None) or getattr(model, "model", None) or type(model).__name__
        self._options: StepOptions = {
            "key": self._key,
            "model": f"{PROVIDERS.get(type(model).__module__.partition('.')[0], '')}{name}",
            "prompt": prompt,
            "instructions": "\n\n".join(one.text for one in history if isinstance(one, lc.SystemMessage)),
        }
        skip_what_is_held(session, history)

    def ask(self, handler: Callable[[], ModelResponse[Any]]) -> ModelResponse[Any]:
        def send() -> Reply:
            watcher.set(Watcher())
            return self._as_reply(handler())

        with passing_as(GraphBubbleUp):
            response = self._as_response(self._session.blocking.step("model", send, **self._options))
        for model in self._replays(response):
            model.invoke([])
        return response

    async def aask(self, handler: Callable[[], Awaitable[ModelResponse[Any]]]) -> ModelResponse[Any]:
        async def send() -> Reply:
            watcher.set(Watcher())
            return self._as_reply(await handler())

        with passing_as(GraphBubbleUp):
            response = self._as_response(await self._session.step("model", send, **self._options))
        for model in self._replays(response):
            await model.ainvoke([])
        return response

    def _replays(self, response: ModelResponse[Any]) -> list[Replay]:
        return [Replay(reply=one) for one in response.result if isinstance(one, lc.AIMessage) and not self._is_sent]

    def _as_reply(self, response: ModelResponse[Any]) -> Reply:
        self._is_sent, reply = True, Reply()
        taken = {one.tool_call_id for one in self._history if isinstance(one, lc.ToolMessage)}
        answered = {one.tool_call_id for one in response.result if isinstance(one, lc.ToolMessage)}  # Typed output.
        for message in response.result:
            message.id = message.id or str(uuid.uuid4())
            if isinstance(message, lc.AIMessage):
                calls = [call for call in message.tool_calls if call["id"] not in answered]
                for call in calls:
                    call["id"] = unique(call["id"], taken)
                outputs = [as_text(call["args"]) for call in message.tool_calls if call["id"] in answered]
                reply.text = "\n".join(filter(None, [message.text, *outputs]))
                reply.calls = [ToolCall(call["name"], call["args"], str(call["id"])) for call in calls]
                if used := message.usage_metadata:
                    cached = used.get("input_token_details", {}).get("cache_read") or 0
                    reply.usage = Usage(used["input_tokens"], used["output_tokens"], cached)
        reply.native = Native("langchain", packed([response.result, response.structured_response]))
        return reply

    def _as_response(self, reply: Reply) -> ModelResponse[Any]:
        if reply.native:
            response = ModelResponse[Any](*unpacked(reply.native.data))
        else:  # A person has written it, for a fork.
            ids = (call.id or f"{self._key}-{number}" for number, call in enumerate(reply.calls))
            calls = [{"name": call.name, "args": call.args, "id": next(ids)} for call in reply.calls]
            response = ModelResponse([lc.AIMessage(reply.text, tool_calls=calls, id=self._key)])
        for message in response.result:
            message.response_metadata[MARK] = {"turn": self._session.turn, "step": self._key}
        return response
