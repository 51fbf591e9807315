"""The airline's agent, written for Pydantic AI. Logos is its capability `Durable`, and the function that runs it."""

import functools
import inspect

import pydantic_ai as ai
from bookings import BOOKINGS, recoverable
from lookups import LOOKUPS
from pydantic_ai.models.function import FunctionModel
from recordings import reply_at

import logos
from logos.pydantic_ai import Durable, message_history

ai.BANNER_ENABLED = False


async def recorded(messages, info):
    reply = reply_at(sum(message.kind == "response" for message in messages), logos.current_session().vars)
    calls = [ai.ToolCallPart(call.name, call.args, call.id) for call in reply.calls]
    return ai.ModelResponse([*[ai.TextPart(reply.text)] * bool(reply.text), *calls])


def plain(tool):
    """The function of one of our tools, as one would write it for Pydantic AI: it has no `call`, and fails its way."""
    parameters = dict(inspect.signature(tool).parameters)
    wants_call = parameters.pop("call", None)

    @functools.wraps(tool, updated=())
    def function(**args):
        try:
            return tool(**args, **{"call": logos.current_call()} if wants_call else {})
        except logos.ToolError as error:
            raise ai.ToolFailed(str(error)) from None

    function.__signature__ = inspect.Signature(parameters.values())
    function.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
    del function.__wrapped__
    return function


def entry(instructions, **rules):
    tools = [plain(tool) for tool in LOOKUPS + BOOKINGS]
    agent = ai.Agent(FunctionModel(recorded), instructions=instructions, tools=tools, capabilities=[Durable()])
    reads = [logos.external(tool.name, effect="read") for tool in LOOKUPS]
    writes = [recoverable(logos.external(tool.name)) for tool in BOOKINGS]

    @logos.entry(tools=reads + writes, **rules)
    async def airline(s: logos.Session, prompt: str) -> str:
        return (await agent.run(prompt, message_history=await message_history(s))).output

    return airline
