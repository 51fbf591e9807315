"""What the adapters for other frameworks have in common."""

import contextlib
import functools
import logging
import uuid
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from typing import Any

import jsonschema_rs

from logos.events.errors import LogosError, UsageError
from logos.events.values import encode, normalise
from logos.runtime.session_api import BlockingSession, Session, current_session
from logos.tools import shapes
from logos.tools.call import Suspended
from logos.tools.functions import Tool

Args = dict[str, Any]

logger = logging.getLogger("logos")


class Binding:
    """The session that an adapter was given, or else the current one, and the tools that it was told about."""

    def __init__(self, session: Session | BlockingSession | None, tools: Iterable[Tool[..., Any]]) -> None:
        if not isinstance(session, Session | BlockingSession | None):
            raise UsageError(f"A session is the `s` of `with rt.session(...) as s`, not a {type(session).__name__}.")
        self.given, self.tools = session.aio if session else None, list(tools)
        for tool in (tool for tool in list[object](self.tools) if not isinstance(tool, Tool)):
            raise UsageError(f"tools= describes tools, as in logos.external(NAME). It takes no {type(tool).__name__}.")

    @property
    def session(self) -> Session:
        session = self.given or current_session().aio
        session.declare(*self.tools)
        return session


@functools.cache
def warn_of(tool: str) -> None:
    logger.warning("The provider runs the tool %s itself, so Logos cannot gate it or keep it from repeating.", tool)


def digest(value: Any) -> str:
    return sha256(encode(normalise(value))).hexdigest()[:12]


def unique(id: str | None, taken: set[str]) -> str:
    """The id for a call in a reply that is about to be recorded. Some providers give none, or the same one again."""
    taken.add(id := id if id and id not in taken else f"call_{uuid.uuid4().hex}")
    return id


def as_validated(model: Any, schema: Args, args: Args, hidden: Args) -> Args:
    """The JSON of arguments as a tool's pydantic model will make them. If that has none, they are left as they are."""
    with contextlib.suppress(Exception):
        options = {"by_alias": True, "exclude_unset": True, "round_trip": True, "warnings": False}
        dumped: Args = model.model_validate(normalise(args) | hidden).model_dump(
            mode="json", exclude={*hidden}, **options
        )
        return dumped if dumped != args and jsonschema_rs.is_valid(schema, dumped) else args
    return args


def pack(value: Any, leaf: Callable[[Any], list[Any]]) -> list[Any]:
    """JSON from which a value is made again. `leaf` packs what is in its containers.

    That gives `["value", *shapes.dump(value)]`, or for one of the framework's own types, `["own", name, fields]`.
    """
    if type(value) in (list, tuple):
        return [type(value).__name__, [pack(item, leaf) for item in value]]
    if type(value) is dict and all(type(key) is str for key in value) and not shapes.is_json(value):
        return ["dict", {key: pack(item, leaf) for key, item in value.items()}]
    return leaf(value)


def unpack(data: list[Any], own: Callable[[Any, Any], Any]) -> Any:
    """`own` makes one of the framework's own types from its fields."""
    match data:
        case ["list" | "tuple" as kind, items]:
            return shapes.COLLECTIONS[kind](unpack(item, own) for item in items)
        case ["dict", items]:
            return {key: unpack(item, own) for key, item in items.items()}
        case ["own", name, fields]:
            return own(shapes.find(name), fields)
    return shapes.load(data[1], data[2])


@contextlib.contextmanager
def passing_as(base: type[Exception]) -> Iterator[None]:
    """A framework wraps, retries or hides any exception but those of one class. So Logos's own become that too."""
    try:
        yield
    except (Suspended, LogosError) as error:
        if isinstance(error, base):
            raise
        kind = joined(type(error), base)  # type: ignore[arg-type]  # A class is hashable.
        both = kind.__new__(kind, *error.args)
        vars(both).update(vars(base()) | vars(error))
        raise both from None


@functools.cache
def joined(ours: type[Exception], theirs: type[Exception]) -> type[Exception]:
    return type(ours.__name__, (ours, theirs), {"__module__": ours.__module__})
