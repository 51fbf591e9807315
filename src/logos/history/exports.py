"""Sessions as JSON Lines, and back. A line has an event with its hash and salt, so the copy verifies too."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Final

import msgspec
from msgspec import Meta, Struct

from logos.events.data import Data
from logos.events.event import FORMAT, Event, Type, root_of, tombstone
from logos.events.values import decode, encode
from logos.history import reading
from logos.history.files import BadFile
from logos.history.verify import PAGE, Chain
from logos.session import Session
from logos.store import Sealed, Store, StoreError, Summary

Hex = Annotated[str, Meta(pattern="^([0-9a-f]{2})+$")]
Time = Annotated[float, Meta(ge=0, le=2.5e11)]  # Any date that can be printed.
WORDS: Final = ("kind", "model", "name", "status")  # Fields of `data` that are text.
# What the code that reads events raises when they are not of the shape that Logos gives them.
MISSHAPEN: Final = (LookupError, TypeError, ValueError, AttributeError, AssertionError, ArithmeticError)


class ExportLine(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """An erased event has the `digest` of its content. `last` ends a session, so that a cut file is noticed."""

    session: str
    seq: int
    type: str
    time: Time
    cause: int | None
    data: Data
    content: Any
    hash: Hex
    salt: Hex | None = None
    digest: Hex | None = None
    last: bool = False


class Copy(Struct):
    """A session that is ready to be stored."""

    name: str
    line: int
    events: list[Sealed]
    summary: Summary


def page(store: Store, name: str, first: int, last: int) -> str:
    """Lines from the event `first`. They are ASCII, so no tool or locale finds another line break in them."""
    lines = []
    for event in store.sealed(name, first, min(first + PAGE - 1, last)):
        try:
            if event.damage:
                raise ValueError(event.damage)
            content, salt = event.content and decode(event.content), event.salt and event.salt.hex()
            header = name, event.seq, event.type, event.time, event.cause, decode(event.data)
            line = ExportLine(*header, content, event.hash.hex(), last=event.seq == last)
        except (ValueError, TypeError, AttributeError):
            raise StoreError(f"Event {event.seq} of {name} is damaged. Restore the log from a backup.") from None
        line.salt, line.digest = (salt or None, None) if event.content else (None, salt or None)
        lines.append(json.dumps(msgspec.to_builtins(line)) + "\n")
    return "".join(lines)


def is_export(value: Any) -> bool:
    return isinstance(value, dict) and "seq" in value and "role" not in value


def copies(source: str, values: list[tuple[int, Any]]) -> Iterator[Copy]:
    checker = None
    for number, value in values:
        line = parsed(source, number, value)
        checker = checker or Checker(source, number, line)
        checker.add(number, line)
        if line.last:
            yield checker.finish()
            checker = None
    if checker:
        cause = f"The file was cut: {checker.name} breaks off at event {checker.links.seq}."
        raise BadFile(source, values[-1][0], cause)


def parsed(source: str, number: int, value: Any) -> ExportLine:
    data = value.get("data") if is_export(value) and value.get("type") == Type.SESSION_CREATED else None
    if isinstance(data, dict) and isinstance(format := data.get("format"), int) and format > FORMAT:
        raise BadFile(
            source, number, f"This is in format {format}, and this Logos reads up to {FORMAT}. Upgrade Logos."
        )
    if is_export(value) and "hash" not in value:
        raise BadFile(source, number, "This event has no hash. Make the file with `logos export`, not `show`.")
    try:
        return msgspec.convert(value, ExportLine)
    except msgspec.ValidationError as error:
        raise BadFile(source, number, f"This is not an exported event: {str(error).replace('`$.', '`')}.") from None


class Checker:
    """Checks one session's lines: against the chain, and by folding them."""

    def __init__(self, source: str, number: int, first: ExportLine) -> None:
        self.name, self._source, self._numbers = first.session, source, [number]
        is_name = 0 < len(root_of(self.name)) <= 250 and self.name.isprintable()
        if not is_name or self.name.startswith(reading.PLUGINS):
            raise BadFile(source, number, f"{self.name!r:.60} cannot be the name of an imported session.")
        self.links, self._session = Chain(self.name), Session(self.name, reading.Nothing())
        self._events: list[Sealed] = []

    def add(self, number: int, line: ExportLine) -> None:
        self._numbers.append(number)
        if line.session != self.name:
            raise BadFile(self._source, number, f"{self.name} breaks off at event {self.links.seq}.")
        if not all(isinstance(line.data.get(key, ""), str) for key in WORDS):
            raise misshapen(self._source, number, self.name)
        salt = bytes.fromhex(line.salt or line.digest or "") or None
        content = None if line.content is None else encode(line.content)
        header = line.seq, line.type, line.time, line.cause
        self._events.append(Sealed(*header, encode(line.data), bytes.fromhex(line.hash), salt, content))
        try:
            if fault := self.links.add(self._events[-1]):
                cause = str(fault).replace("was dropped", "is missing, or out of order")
                raise BadFile(self._source, number, f"{cause} An export must stay as it was, to the order of its keys.")
            self._session.fold(Event(self.name, *header, line.data, tombstone() if line.digest else line.content))
        except MISSHAPEN:
            raise BadFile(self._source, number, f"Event {line.seq} does not follow from those before it.") from None

    def finish(self) -> Copy:
        if fault := self.links.end():
            raise BadFile(self._source, self._numbers[fault.seq or 0], str(fault))
        session = self._session
        try:
            # It is never due: importing starts nothing.
            summary = Summary(session.state.agent, session.status, intents=session.has_intents)
        except MISSHAPEN:
            raise misshapen(self._source, self._numbers[0], self.name) from None
        return Copy(self.name, self._numbers[0], self._events, summary)


def misshapen(source: str, line: int, name: str) -> BadFile:
    return BadFile(source, line, f"The events of {name} are not as Logos writes them. Export it again.")
