"""A tool's call as a call of the session."""

import contextlib
import copy
import dataclasses
import inspect
from contextvars import ContextVar
from typing import Any, Final

import jsonschema_rs
from pydantic import ValidationError
from pydantic_ai import RunContext, exceptions
from pydantic_ai.toolsets import ToolsetTool, WrapperToolset
from pydantic_ai.usage import RunUsage
from pydantic_core import to_jsonable_python

from logos.events.messages import (
    Offer,
)
from logos.events.values import encode, normalise
from logos.pydantic_ai.replies import OURS
from logos.pydantic_ai.run import Context, Run, returning
from logos.pydantic_ai.values import JSON, as_output, packed, restored, unpacked
from logos.runtime.adapters import Args
from logos.tools.call import ToolError

FRAMEWORKS_OWN: Final = ("tool-search", "capability-load")  # Kinds of tool that only change what is on offer.

sent: ContextVar[Args] = ContextVar("logos.sent")  # A call's arguments before they were validated.
requests: ContextVar[list[Any]] = ContextVar("logos.requests")  # What the running tool has asked of its context.


@dataclasses.dataclass
class Gate(WrapperToolset[Any]):
    """Sends through the session each of its tools that no gate within it does."""

    place: str

    async def get_tools(self, ctx: Context) -> dict[str, ToolsetTool[Any]]:
        tools = dict(await super().get_tools(ctx))
        for name, tool in tools.items():
            metadata = tool.tool_def.metadata or {}
            if OURS not in metadata and tool.tool_def.tool_kind not in FRAMEWORKS_OWN:
                marked = dataclasses.replace(tool.tool_def, metadata=metadata | {OURS: self.place})
                tools[name] = dataclasses.replace(tool, tool_def=marked)
                declare(ctx, name, tool)
        return tools

    async def call_tool(self, name: str, tool_args: Args, ctx: Context, tool: ToolsetTool[Any]) -> Any:
        if (tool.tool_def.metadata or {}).get(OURS) != self.place:
            return await super().call_tool(name, tool_args, ctx, tool)
        run, has_run = declare(ctx, name, tool), False
        assert run.session
        key, schema = run.keys.get(ctx.tool_call_id or "", run.mark), tool.tool_def.parameters_json_schema
        judged = given = as_json(tool_args, schema)
        if given != with_defaults(schema, sent.get({})):  # Validation may have read the clock, or made up an id.
            judged = await run.session.step(f"{name} arguments", returning(given), key=key, free=True)

        async def call(args: Args) -> Any:
            nonlocal has_run
            has_run, watched = True, copy.copy(ctx)
            before = copy.copy(ctx.usage)
            watched.__class__, watched.usage = Watched, copy.copy(before)
            requests.set(asked := list[Any]())
            try:
                valid = tool_args if args == given else await validated(args, ctx, tool)
                result = await self.wrapped.call_tool(name, valid, watched, tool)
            except Exception as error:
                vars(error)[OURS] = traces(asked, watched.usage - before)  # An error is logged with its attributes.
                raise
            return as_output(result, traces(asked, watched.usage - before))

        try:
            result, left = restored(await run.call(name, judged, call, key, exceptions.ToolFailed))
        except Exception as error:
            await retrace(ctx, vars(error).get(OURS, {}), has_run)
            raise
        await retrace(ctx, left, has_run)
        return result


def declare(ctx: Context, name: str, tool: ToolsetTool[Any]) -> Run:
    [run] = (one for one in ctx.capabilities.values() if isinstance(one, Run))
    assert run.session
    run.session.declare(Offer(name, tool.tool_def.description or "", tool.tool_def.parameters_json_schema))
    return run


def with_defaults(schema: Args, args: Args) -> Args:
    properties = schema.get("properties", {}).items()
    return {name: one["default"] for name, one in properties if isinstance(one, dict) and "default" in one} | args


def as_json(validated: Args, schema: Args) -> Args:
    """The arguments that the tool gets, in the form of its schema. Where they have none, those that the model sent."""
    as_sent = with_defaults(schema, sent.get({}))
    with contextlib.suppress(ValueError):
        if (dumped := normalise(to_jsonable_python(validated, round_trip=True))) == as_sent:
            forms = [dumped]
        else:  # A tool whose one parameter is a model has that model's schema.
            inner = [value for value in dumped.values() if len(dumped) == 1 and isinstance(value, dict)]
            forms = [dumped, *inner] if dumped.keys() <= schema.get("properties", {}).keys() else [*inner, dumped]
            forms = [form for form in forms if jsonschema_rs.is_valid(schema, form)]
        as_sent = next(iter(forms), as_sent)
    return as_sent


async def validated(args: Args, ctx: Context, tool: ToolsetTool[Any]) -> Args:
    try:
        valid: Args = tool.args_validator.validate_json(encode(args), context=ctx.validation_context)
    except ValidationError as error:
        raise ToolError(f"The arguments, as they were approved, are not valid: {error}") from None
    if tool.args_validator_func and inspect.isawaitable(checking := tool.args_validator_func(ctx, **valid)):
        await checking
    return valid


def noted(name: str) -> Any:
    def method(ctx: Context, *args: Any, **options: Any) -> Any:
        result = getattr(RunContext, name)(ctx, *args, **options)
        requests.get([]).append([name, packed(list(args)), packed(options)])
        return result

    return method


class Watched(RunContext[Any]):
    """A tool's context. What the tool asks of it is asked again when only the tool's result is replayed."""

    emit, enqueue, cancel = noted("emit"), noted("enqueue"), noted("cancel")
    load_capability, request_compaction = noted("load_capability"), noted("request_compaction")
    submit_output = noted("submit_output")


def traces(asked: list[Any], used: RunUsage) -> Args:
    """What a tool has done to its run. It adds to the usage when it runs another agent."""
    return ({"asked": asked} if asked else {}) | ({"used": JSON.dump(RunUsage, used)} if used.has_values() else {})


async def retrace(ctx: Context, left: Args, has_run: bool) -> None:
    if "used" in left:
        ctx.usage.incr(JSON.load(RunUsage, left["used"]))
    for name, args, options in () if has_run else left.get("asked", ()):
        if inspect.isawaitable(asking := getattr(ctx, name)(*unpacked(args), **unpacked(options))):
            await asking
