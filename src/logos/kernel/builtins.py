"""The tools that have no plugin. They pass the gate like any other, and then the core serves them from the log.

One that has `rehearse` touches nothing outside its own tree of sessions, so a rehearsal may call it.
"""

from typing import Any, Final

from msgspec.structs import replace

from logos.events.spec import Board, Manifest, PluginConfig, PluginSpec, ToolSpec

TEXT: Final = {"type": "string"}
NAME: Final = {"type": "string", "minLength": 1, "maxLength": 200, "pattern": "^[^\\x00-\\x1f]+$"}
SECONDS: Final = {"type": "number", "minimum": 0, "maximum": 1e10}
VERSION: Final = {"type": "integer", "minimum": 0}
NAMES: Final = {"type": "array", "items": NAME, "maxItems": 1000}
MEMORY_CHARS: Final = 1000
PAGED: Final[dict[str, Any]] = {"plugin": "logos:context", "shared": True, "hidden": True, "timeout": 120.0}


def native(name: str, description: str, required: dict[str, Any], optional: dict[str, Any], **more: Any) -> ToolSpec:
    schema = {"type": "object", "properties": required | optional, "required": [*required]}
    options: dict[str, Any] = {"effect": "read", **more}
    return ToolSpec(name=name, description=description, schema=schema, **options)


ASK_USER: Final = native("ask_user", "Ask the user a question and wait for the answer.", {"question": TEXT}, {})
SLEEP: Final = native("sleep", "Wait for a number of seconds, however long.", {"seconds": SECONDS}, {})
WAIT_FOR: Final = native(
    "wait_for",
    "Wait for an outside event of a type, such as order.paid, for at most `timeout` seconds.",
    {"type": NAME},
    {"timeout": SECONDS},
)
CHANGE: Final = {
    "type": "object",
    "properties": {"id": TEXT, "type": TEXT, "data": {"type": "object"}, "version": VERSION}
    | {"source": TEXT, "target": TEXT, "replace": {"type": "boolean"}, "remove": {"type": "boolean"}},
    "additionalProperties": False,
}
GRAPH_PATCH: Final = native(
    "graph_patch",
    "Change the graph, all or nothing. An object has an id and a type; a relation has a type, a source and a target. "
    "`data` updates fields. Give the `version` that you read, or 0 for something new.",
    {"changes": {"type": "array", "items": CHANGE}},
    {},
)
GRAPH_VIEW: Final = native(
    "graph_view",
    "Read the graph's objects and relations: those `around` an id, to a `depth`, and of some `types`, or else all.",
    {},
    {"around": NAME, "depth": {"type": "integer", "minimum": 0, "maximum": 10}, "types": NAMES},
)
COLLECT: Final = native(
    "collect",
    "Wait for the agents that you started, or for some `sessions`, and get their results.",
    {},
    {"sessions": NAMES},
)
MESSAGE: Final = native(
    "message",
    "Send a message to `parent`, or to an agent of your team by its name or session. "
    "With a `priority` above 0 it comes first, and stops what the receiver was about to do.",
    {"to": NAME, "text": TEXT},
    {"priority": {"type": "integer", "minimum": 0, "maximum": 100}},
    effect="idempotent",
    rehearse=True,
)
BOARD_READ: Final = native(
    "board_read", "Read some `keys` of the team's board, or all of it, with their versions.", {}, {"keys": NAMES}
)
BOARD_WRITE: Final = native(
    "board_write",
    "Set a key on the team's board, having read it if it exists. An `anchor`, such as a new goal, reaches everyone.",
    {"key": NAME, "value": {}},
    {"version": VERSION, "anchor": {"type": "boolean"}},
    effect="idempotent",
)
BOARD_OVERWRITE: Final = native(
    "board_overwrite",
    "Replace a teammate's claim, `theirs`, with the agent's own `value`.",
    {"key": NAME, "value": {}, "theirs": {}},
    {},
    effect="idempotent",
    hidden=True,
)
DELEGATE: Final = native(
    "delegate",
    "",
    {"task": TEXT},
    {"wait": {"type": "boolean", "default": True, "description": "With false, it runs meanwhile: use collect."}},
    effect="idempotent",
    undo="idempotent",
    rehearse=True,
    original="delegate",
)

RECALL: Final = native(
    "recall",
    "Bring back earlier parts of this conversation that are out of view. Search by `query`, "
    "or read an `address` such as @12 or @12-40, from a character `offset`.",
    {},
    {"query": TEXT, "address": TEXT, "offset": VERSION},
    **PAGED,
)
LOAD_TOOLS: Final = native(
    "load_tools", "Load tools by `names`, or find some by a `query`.", {}, {"names": NAMES, "query": TEXT}, hidden=True
)
REMEMBER: Final = native(
    "remember",
    "Keep a lasting fact or preference for later conversations. `text` is the user's own words, copied exactly. "
    "If it makes a memory untrue, give that one's id as `replaces`.",
    {"text": TEXT | {"minLength": 1, "maxLength": MEMORY_CHARS}},
    {"kind": {"type": "string", "enum": ["fact", "preference"]}, "replaces": TEXT},
    effect="idempotent",
)
CHOOSE: Final = native("logos:choose", "", {}, {}, original="choose", **PAGED)
REMIND: Final = native("logos:remind", "", {}, {}, original="remind", **PAGED)
PAGER: Final = PluginSpec(  # Every agent has it, so no log has to say so. Its process starts when it is first called.
    PluginConfig(PAGED["plugin"], "logos.builtin.context"), Manifest(tools=[RECALL, CHOOSE, REMIND]), PAGED["plugin"]
)

BY_NAME: Final = {  # As an agent's `tools` names them.
    "ask_user": [ASK_USER],
    "sleep": [SLEEP],
    "wait_for": [WAIT_FOR],
    "graph": [GRAPH_VIEW, GRAPH_PATCH],
    "message": [MESSAGE],
}


def of_board(board: Board) -> list[ToolSpec]:
    overwrite = [] if board.conflicts == "first" else [replace(BOARD_OVERWRITE, approval=board.conflicts == "ask")]
    return [BOARD_READ, *(replace(tool, rehearse=not board.name) for tool in (BOARD_WRITE, *overwrite))]


def of_handoff(name: str, description: str) -> ToolSpec:
    told = f"Pass the conversation to the agent {name}, who then answers the user. {description}".strip()
    return native(f"transfer_to_{name}"[:64], told, {}, {}, original="handoff", handoff=name)


def of_member(name: str, description: str) -> ToolSpec:
    return replace(DELEGATE, name=name, description=f"Give a task to the agent {name}. {description}".strip())
