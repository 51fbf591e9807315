"""What callers may put in an inbox, checked and normalised on entry."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any, Final

from logos.config import driven, loading
from logos.config.agent import AgentConfig, config_of
from logos.events.data import Created, Data
from logos.events.errors import UsageError
from logos.events.event import KIN, OWN, Input, Type, creating, has_erased, users_type
from logos.events.messages import Attachment, inlined
from logos.events.spec import FlowSpec, Spec
from logos.events.values import MAX_VALUE_BYTES, as_text, canonical, decode, encode, normalise, whole_numbers
from logos.kernel.agent_index import AgentIndex
from logos.store import Delivery

Prompt = str | Attachment | Sequence[str | Attachment]

MAX_NAME_CHARS: Final = 200
CHILD: Final = re.compile(rf"(?<=.)({KIN}\w{{1,10}}){{1,20}}$")


def name(text: str, what: str = "A session's name") -> str:
    # A child's name adds numbers to its root's, which do not count.
    if not (isinstance(text, str) and 0 < len(CHILD.sub("", text)) <= MAX_NAME_CHARS and text.isprintable()):
        raise UsageError(f"{what} must be 1 to {MAX_NAME_CHARS} printable characters, and {text!r:.60} is not.")
    return text


def value(thing: Any, what: str) -> Any:
    try:
        normal = normalise(thing)
    except ValueError as error:
        raise UsageError(f"{what} cannot be stored, because {error}.") from None
    if len(encode(normal)) > MAX_VALUE_BYTES:
        raise UsageError(f"{what} is larger than {MAX_VALUE_BYTES >> 20} MB. Put it in a file that a tool can read.")
    return normal


def variables(vars: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(vars, Mapping | None):
        raise UsageError(f"vars must be a dict, not a {type(vars).__name__}.")
    normal: dict[str, Any] = value(vars or {}, "vars")
    return normal


def must_have(vars: Mapping[str, Any], config: AgentConfig) -> None:
    """Sessions that lacked the var would all share one budget or throttle."""
    for name in sorted(config.needs - vars.keys()) if not has_erased(list(vars)) else ():
        problem = f"{config.settings.name} has a budget or a throttle by the var {name!r}, which the session lacks."
        raise UsageError(f"{problem} Give it, as in vars={{{name!r}: ...}} or --var {name}=...")


def delivery(
    session: str, type: str, data: Data, content: Any = None, key: str | None = None, about: Any = None
) -> Delivery:
    """`about` is what its key is used for, where the input itself does not say."""
    if key is None:
        return Delivery(session, Input(type, data, content))
    key = stored_key(key)
    asked = canonical(whole_numbers([key, type, about or [data, content]]))
    return Delivery(session, Input(type, data, content), key, sha256(asked).digest()[:16])


def stored_key(key: str) -> str:
    """Callers' keys have a prefix, so that they never meet our own."""
    return f"key:{name(key, 'A key')}"


def new_name(session: str | None, key: str | None = None) -> str:
    """A request that names no session gets a new one, and its retry with the same `key` gets the same."""
    if session is None and key is not None:
        return sha256(stored_key(key).encode()).hexdigest()[:16]
    if session is not None and (name(session).startswith(OWN) or KIN in session):
        raise UsageError(
            f"Names with `{KIN}`, or that begin with `{OWN}`, are reserved. Choose another for the session."
        )
    return os.urandom(5).hex() if session is None else session


def creation(session: str, vars: Mapping[str, Any], agent: str = "", scope: Sequence[str] = ()) -> Delivery:
    if isinstance(scope, str) or not vars.keys() >= set(scope):
        raise UsageError('scope= lists some of the session\'s vars, as in scope=["tenant"].')
    about: Created = {"agent": agent} if agent else {}
    about |= {"scoped": sorted(scope)} if scope else {}
    return creating(new_name(session), os.urandom(12).hex(), {"vars": vars} if vars else None, **about)


def message(prompt: Prompt) -> dict[str, Any]:
    parts = [prompt] if isinstance(prompt, str | Attachment) else prompt
    if not isinstance(parts, Sequence) or not all(isinstance(part, str | Attachment) for part in parts):
        raise UsageError(
            f"A prompt is a string, or a list of strings, Images and Files, not a {type(prompt).__name__}."
        )
    parts = list(map(inlined, parts))
    content: dict[str, Any] = {"text": "\n".join(part for part in parts if isinstance(part, str))}
    if images := [part for part in parts if isinstance(part, Attachment)]:
        content["images"] = images
    elif not content["text"].strip():
        raise UsageError("The prompt is empty. Say what the agent should do.")
    normal: dict[str, Any] = value(content, "The prompt")
    return normal


def opening(index: AgentIndex, prompt: Prompt | Mapping[str, Any]) -> tuple[str, Data, dict[str, Any]]:
    """The type, data and content of the input that begins a turn: a message, or a workflow's arguments."""
    flow = index.flows.get(index.settings.workflow)
    if entry := index.settings.entry:
        content = message(prompt) if not isinstance(prompt, Mapping) else {"args": value(prompt, "The arguments")}
        if misfit := index.misfit(entry.schema or {}, entry_arguments(entry, content)):
            raise UsageError(f"{entry.name} was given wrong arguments. {misfit}")
        return Type.MESSAGE_RECEIVED, {}, {"text": as_text(content.get("args"))} | content
    if flow is None:
        if not index.settings.route and Type.MESSAGE_RECEIVED not in index.data.get("on", ()):
            raise UsageError(f"{index.settings.name} has no model to answer a prompt. Use `emit`, or give it one.")
        return Type.MESSAGE_RECEIVED, {}, message(prompt)  # type: ignore[arg-type]
    args = value(arguments(flow.schema or {}, prompt), "The arguments")
    if misfit := index.misfit(flow.schema or {}, args):
        raise UsageError(f"The workflow {flow.name} was given wrong arguments. {misfit}")
    return Type.FLOW_REQUESTED, {"name": flow.name}, {"args": args}


def entry_arguments(entry: FlowSpec, message: dict[str, Any]) -> Any:
    """A message is the one text that an entry function needs, if it needs any."""
    schema = entry.schema or {}
    required = schema.get("required") or list(schema["properties"])[:1]
    if "args" in message or not required:
        return message.get("args", {})
    is_text = len(required) == 1 and schema["properties"][required[0]].get("type", "string") == "string"
    return {required[0]: message["text"]} if is_text else arguments(schema, message["text"])


def arguments(schema: dict[str, Any], prompt: Prompt | Mapping[str, Any]) -> Any:
    """A dict, or its JSON. Plain text will do for a workflow that needs just one text."""
    if not isinstance(prompt, str):
        return prompt if isinstance(prompt, Mapping) else None
    required = schema.get("required", [])
    if len(required) == 1 and schema["properties"][required[0]].get("type") == "string" and prompt[:1] != "{":
        return {required[0]: prompt}
    try:
        return decode(prompt.encode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def outside(session: str, type: str, content: Any, key: str | None) -> Delivery:
    return delivery(session, users_type(type), {}, value(content, "The event"), key)


def rebuild(spec: Spec) -> AgentConfig:
    """A logged agent, from today's version of its file where it had one."""
    if spec.origin and os.path.exists(loading.file_of(spec.origin.file)):
        return loading.load(spec.origin.file, **spec.origin.overrides)
    with contextlib.suppress(UsageError):  # Its turn then waits, and says why.
        if spec.settings.source:
            return config_of(driven.imported(spec.settings.source))
    return AgentConfig.from_log(spec)
