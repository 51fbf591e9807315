"""What a run's model and tools share: its session, and the keys of its steps and calls."""

import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Final

from pydantic_ai import RunContext, capabilities, exceptions, messages
from pydantic_ai.models import Model

from logos.events.messages import (
    Attachment,
    Reply,
)
from logos.pydantic_ai.replies import instructions_of, keys_of
from logos.runtime.adapters import Args, digest
from logos.runtime.session_api import Session, StepOptions
from logos.tools.call import CallError, ToolError
from logos.tools.failures import is_lost_reply

Context = RunContext[Any]
NOTHING_HAPPENED: Final = (
    exceptions.ModelRetry,
    exceptions.ToolFailed,
    exceptions.ApprovalRequired,
    exceptions.CallDeferred,
)


def labelled(function: Callable[[], Awaitable[Any]], *values: object) -> Callable[[], Awaitable[Any]]:
    """A step's function that holds these values, which tell like steps apart. Unlike `args`, they may change."""

    async def holding(*_: object) -> Any:
        return await function()

    return functools.partial(holding, *values)


class Run(capabilities.AbstractCapability[Any]):
    """One run of an agent in a session.

    `mark` stands for the last reply. What follows a reply has that in its key, so runs side by side are never mixed up.
    """

    def __init__(self, session: Session | None) -> None:
        self.session = session
        self.mark: str | None = None
        self.keys: dict[str, str] = {}  # By the ids of the last reply's calls, which are not always unique or lasting.
        self.prompt: list[str | Attachment] = []

    async def call(self, name: str, args: Args, run: Any, key: str | None, refusal: type[Exception]) -> Any:
        """Raises what the tool raised. If Logos has something to tell the model instead, it raises a `refusal`."""

        async def attempt(args: Args) -> Any:
            try:
                return await run(args)
            except NOTHING_HAPPENED as error:
                raise ToolError(str(error) or type(error).__name__) from error

        assert self.session
        try:
            return await self.session.call(name, args, attempt, key=key)
        except CallError as error:
            raised = error.__cause__
            if not raised or isinstance(raised, ToolError) or (error.status == "unknown" and may_be_done(raised)):
                raise refusal(str(error)) from error
        raise raised

    async def ask(self, model: Model, history: Sequence[messages.ModelMessage], send: Any) -> Reply:
        assert self.session
        instructions = instructions_of(history)
        options: StepOptions = {"model": model.model_id, "prompt": self.prompt, "instructions": instructions}
        options["key"] = self.mark
        texts = () if self.mark else [getattr(part, "content", "") for one in history for part in one.parts]
        began = digest([instructions, *(text for text in texts if isinstance(text, str))])
        reply: Reply = await self.session.step("model", labelled(send, began), **options)
        return reply

    def response(self, reply: Reply) -> messages.ModelResponse:
        if reply.native:
            [response] = messages.ModelMessagesTypeAdapter.validate_python([reply.native.data["response"]])
            assert isinstance(response, messages.ModelResponse)
            self.mark = reply.native.data["mark"]
        else:  # A person has written it, for a fork.
            calls = [messages.ToolCallPart(call.name, call.args) for call in reply.calls]
            response = messages.ModelResponse([*[messages.TextPart(reply.text)] * bool(reply.text), *calls])
            self.mark = digest([self.mark, reply])
        self.keys = keys_of(response, str(self.mark))
        return response


def may_be_done(error: BaseException) -> bool:
    return isinstance(error, NOTHING_HAPPENED) or is_lost_reply(error)


def returning(value: Any) -> Callable[[], Awaitable[Any]]:
    async def give() -> Any:
        return value

    return give
