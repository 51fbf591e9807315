"""A request to a model, streamed or not, as a step of the session."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable
from typing import Any, Final

import msgspec
from pydantic_ai import messages
from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestContext, ModelRequestParameters
from pydantic_ai.models.wrapper import WrapperModel

from logos.events.messages import (
    Reply,
)
from logos.events.values import normalise
from logos.pydantic_ai.replies import as_reply
from logos.pydantic_ai.run import Context, Run
from logos.runtime.adapters import warn_of
from logos.tools.call import current_call

SHOW_SECONDS: Final = 0.05


class Recorded(WrapperModel):
    def __init__(self, wrapped: Model, run: Run) -> None:
        super().__init__(wrapped)
        self._run = run

    async def request(self, messages: Any, model_settings: Any, model_request_parameters: Any) -> Any:
        parameters = model_request_parameters

        async def send() -> Reply:
            return as_reply(await self.wrapped.request(messages, model_settings, parameters), parameters)

        return self._run.response(await self._ask(messages, parameters, send))

    async def _ask(self, messages: Any, parameters: ModelRequestParameters, send: Any) -> Reply:
        for tool in parameters.native_tools:
            warn_of(tool.kind)
        return await self._run.ask(self.wrapped, messages, send)

    @contextlib.asynccontextmanager
    async def request_stream(
        self, messages: Any, model_settings: Any, model_request_parameters: Any, run_context: Context | None = None
    ) -> AsyncIterator[Any]:
        """Its reader has the provider's own stream, while the step stays open and waits to be told how that ended."""
        may_begin: asyncio.Future[Any] = asyncio.Future()
        ended: asyncio.Future[Reply] = asyncio.Future()
        stream: Any = None
        parameters = model_request_parameters

        async def send() -> Reply:
            may_begin.set_result(call := current_call())
            shown = 0
            while not (await asyncio.wait([ended], timeout=SHOW_SECONDS))[0]:
                if stream and len(text := stream.get().text or "") > shown:
                    call.stream(text[shown:])
                    shown = len(text)
            return ended.result()

        step: asyncio.Future[Any] = asyncio.ensure_future(self._ask(messages, parameters, send))
        try:
            await asyncio.wait([may_begin, step], return_when=asyncio.FIRST_COMPLETED)
            if not may_begin.done():
                yield self._replay(await whole_or_half(step), model_settings, parameters)
                return
            try:
                async with self.wrapped.request_stream(messages, model_settings, parameters, run_context) as stream:
                    yield stream
            except Exception as error:
                ended.set_exception(error)
                await step
                raise
            finally:
                if stream and not ended.done():
                    reply = as_reply(response := stream.get(), stream.model_request_parameters)
                    is_whole = response.state in ("complete", "suspended")
                    ended.set_result(reply) if is_whole else ended.set_exception(Left.after(reply))
                    self._run.response(await whole_or_half(asyncio.shield(step)))
        finally:
            if not ended.done():
                step.cancel()

    def _replay(self, reply: Reply, settings: Any, parameters: ModelRequestParameters) -> CompletedStreamedResponse:
        if reply.native and (mode := reply.native.data["mode"]) in ("tool", "native", "prompted"):
            parameters = parameters.with_default_output_mode(mode)
        parameters = self.wrapped.prepare_request(settings, parameters)[1]
        return CompletedStreamedResponse(
            self._run.response(reply), model_request_parameters=parameters, replay_events=True
        )


class Left(Exception):
    """Half a reply is a failure. So it is asked for again, unless the code was content with it and went on."""

    reply: Any

    @classmethod
    def after(cls, reply: Reply) -> "Left":
        error = cls("Its reader left the stream before the end.")
        error.reply = normalise(reply)
        return error


async def whole_or_half(step: Awaitable[Reply]) -> Reply:
    try:
        return await step
    except Left as left:
        return msgspec.convert(left.reply, Reply)


class Compacting(WrapperModel):
    """A provider's compaction is asked for before the model that serves the request has been wrapped."""

    def __init__(self, wrapped: Model, run: Run) -> None:
        super().__init__(wrapped)
        self._run = run

    async def compact_messages(self, request_context: ModelRequestContext, **options: Any) -> messages.ModelResponse:
        async def send() -> Reply:
            return as_reply(await self.wrapped.compact_messages(request_context, **options), ModelRequestParameters())

        assert self._run.session
        return self._run.response(
            await self._run.session.step("compact", send, key=self._run.mark, model=self.model_id)
        )
