"""The console's files, and the routes that only it uses. Each gives one part of a page, ready to draw."""

import asyncio
import importlib.resources
import time
from collections.abc import Collection
from typing import Annotated, Any, Final

from fastapi import APIRouter, HTTPException, Query, Response
from msgspec import structs

from logos.api import ASSIGNED, Result, Runtime, Waiting, result_value, settled_value
from logos.events.data import extended
from logos.events.event import Type
from logos.events.values import as_text, clean, encode
from logos.history import rows, wording
from logos.history.diff import Entry
from logos.history.rows import Row
from logos.history.text import brief, cost, count, spending
from logos.history.timeline import added, pictured, unit
from logos.server import markdown
from logos.server.routes.waits import WaitId, closing
from logos.server.routing import (
    Among,
    At,
    Body,
    Chosen,
    Existing,
    Limit,
    Other,
    Parent,
    Rt,
    Seq,
    clipped,
    route,
)
from logos.server.streams import PAGE

router: Final = APIRouter()
FILES: Final = {file.name: file for file in importlib.resources.files("logos.server").joinpath("console").iterdir()}
MEDIA: Final = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
FOR_PEOPLE: Final = (*ASSIGNED, "capability")
TAIL: Final = 300  # Events, at least, in a timeline that follows its session.
LONG_CHARS: Final = 20_000  # Of a message or an answer. The rest is sent when it is asked for.
VALUE_CHARS: Final = 2000  # Of an argument or a result. The inspector has the rest.
BARS: Final = 160

Part = dict[str, Any]
Event = Annotated[Seq, Query(ge=1)]


class Typed(Body):
    text: str
    settles: bool = False


@router.get("/", include_in_schema=False)
async def page() -> Response:
    return await asset("index.html")


@router.get("/console/{name}", include_in_schema=False)
async def asset(name: str) -> Response:
    if name not in FILES:
        raise HTTPException(404, "The console has no such file.")
    return Response(FILES[name].read_bytes(), media_type=MEDIA.get(name.rpartition(".")[2]))


@route(router, "POST /api/console/typed", "approver", scoped=True)
async def read_typed(body: Typed) -> str:
    """The JSON of a result that a person typed, by the same rule as at the command line."""
    return encode((settled_value if body.settles else result_value)(clean(body.text))).decode()


async def listed(rt: Runtime, result: Result) -> Part:
    info = await rt.info(result.session)
    named = {key: getattr(result, key) for key in ("session", "status", "agent", "updated")}
    return named | {"opening": brief(info.opening, 100), "origin": info.origin and info.origin[0]}


@route(router, "GET /api/console/sessions", "reader")
async def get_sessions(
    rt: Rt,
    which: Chosen,
    parent: Parent,
    status: str | None = None,
    limit: Limit = 40,
    offset: Seq = 0,
) -> Part:
    """A page of sessions, or of one's descendants."""
    found = await rt.sessions(status=status, parent=parent, recent=not parent, limit=limit, offset=offset, **which)
    return {"sessions": [await listed(rt, one) for one in found], "total": found.total}


def card(waiting: Waiting) -> Part:
    """Only the request is shortened: the end of an argument matters too."""
    wait, limit = waiting.wait, next(iter(waiting.adds), None)
    return structs.asdict(waiting) | {
        "request": clipped(waiting.request, 600),
        "question": markdown.tree(wait.why) if wait.kind == "question" else None,
        "adds": limit and {"unit": unit(limit), "default": added({"raise": waiting.adds})},
    }


@route(router, "GET /api/console/inbox", "reader")
async def get_inbox(rt: Rt, which: Chosen, limit: Annotated[int, Query(ge=0, le=100)] = 50, offset: Seq = 0) -> Part:
    """The waits that need a person, oldest first, so that a new one moves no other."""
    found = await rt.waits(FOR_PEOPLE, oldest_first=True, limit=limit, offset=offset, **which)
    return {"cards": [card(one) for one in found.waits], "total": found.total, "now": time.time()}


@route(router, "GET /api/console/sessions/{session}/waits/{wait}/closing", "reader")
async def get_closing(rt: Rt, session: Existing, wait: WaitId) -> Part | None:
    """How a wait was closed, if it has been."""
    event = await closing(rt, session, wait)
    if event is None:
        return None
    return structs.asdict(rows.chain([structs.replace(event, data=extended({"wait": 0}, event.data))])[0])


def written(text: str, is_markdown: bool, is_whole: bool) -> Part:
    shown = text if is_whole else text[:LONG_CHARS]
    return {"nodes": markdown.tree(shown) if is_markdown else [shown], "more": len(text) - len(shown)}


def drawn(found: list[Row], whole: Collection[int]) -> list[Row]:
    for row in found:
        row.args, row.outcome = clipped(row.args, VALUE_CHARS), clipped(row.outcome, VALUE_CHARS)
        row.text = row.text and written(row.text, row.kind != "message", row.seq in whole)
    return found


@route(router, "GET /api/console/sessions/{session}", "reader")
async def get_session(
    rt: Rt,
    session: Existing,
    after: Seq | None = None,
    limit: Annotated[int, Query(ge=0, le=2000)] = 0,
    every: bool = False,
    whole: Annotated[list[int] | None, Query()] = None,
    seen: str = "",
) -> Part:
    """A session's heading, its cards, and the rows of `limit` events: those `after` a seq, or else the last.

    `seen` is an earlier answer's `version`. While that holds, the rows are left out.
    """
    result, info = await rt.get(session), await rt.info(session)
    after = max(0, (result.seq - TAIL) // 100 * 100) if after is None else min(after, max(0, result.seq - 1))
    last, usage = min(result.seq, after + limit), result.usage
    version = f"{result.seq} {after} {last} {every} {whole}"
    found = await rt.history.rows(session, after, last - after, every=every) if limit and seen != version else None
    streamed = await rt.streamed(session) if limit else {}
    undone = await rt.read(session, 0, None, types={Type.UNDO_FINISHED}) if result.undo and result.error else []
    return {
        **{key: getattr(result, key) for key in ("status", "agent", "seq", "vars")},
        **{key: getattr(info, key) for key in ("origin", "rehearsal", "erased")},
        "spent": f"{count(result.seq, 'event')} · {spending(usage.steps, usage.tokens, usage.usd, usage.unpriced)}",
        "forks": [name for name, _ in info.forks[-5:]],
        "now": time.time(),
        "undo_to": undone[-1].data["to"] if undone else None,
        "cards": [card(one) for one in await rt.waiting(session)] if result.waits or result.unsettled else [],
        "version": version,
        "after": after,
        "last": last,
        "rows": found and await asyncio.to_thread(drawn, found, whole or ()),
        "streamed": {
            call: {"nodes": await asyncio.to_thread(markdown.tree, text), "end": text[-400:]}
            for call, text in streamed.items()
        },
    }


@route(router, "GET /api/console/sessions/{session}/event", "reader")
async def get_event(rt: Rt, session: Existing, seq: At = None) -> Part:
    """An event with the whole of its row. Without a seq, the last message."""
    found = await rt.history.detail(session, seq)
    row = found.row and structs.replace(found.row, args=None, outcome=None, text="")  # Its events have those.
    return structs.asdict(found) | {"row": row}


@route(router, "GET /api/console/sessions/{session}/why", "reader")
async def get_why(rt: Rt, session: Existing, seq: Event, limit: Limit = 60) -> Part:
    """The chain of causes in lines: its first, then after `skipped` others, its last ones."""
    notes = rows.chain(await rt.history.why(session, seq))
    skipped = max(0, len(notes) - limit)
    return {"notes": notes[:1] + notes[1 + skipped :], "skipped": skipped}


@route(router, "GET /api/console/sessions/{session}/window", "reader")
async def get_window(rt: Rt, session: Existing, limit: Limit = BARS) -> Part:
    """How many tokens each request had. Past `limit`, one step stands for its neighbours.

    That is the one that came just after a paging, or else the largest.
    """
    steps, pagings = list[Part](), 0
    for after in range(0, (await rt.get(session)).seq, PAGE):
        for event in await rt.read(session, after, PAGE, types={Type.CALL_FINISHED, Type.CONTEXT_PAGED}):
            pagings += "before" in event.data
            if event.data.get("kind") == "model" and (usage := event.data.get("usage")):
                step = {"seq": event.data["call"], "number": len(steps) + 1, "pagings": pagings}
                steps.append(step | {"input": usage["input"], "cached": usage.get("cached", 0)})
                pagings = 0
    stride = -(-len(steps) // limit) or 1
    groups = (steps[at : at + stride] for at in range(0, len(steps), stride))
    return {
        "steps": [max(group, key=lambda step: (step["pagings"] > 0, step["input"])) for group in groups],
        "count": len(steps),
        "peak": max((step["input"] for step in steps), default=0),
        "pagings": sum(step["pagings"] for step in steps),
        "size": (await rt.agent_info(session)).window,
    }


@route(router, "GET /api/console/sessions/{session}/pages", "reader")
async def get_pages(rt: Rt, session: Existing, at: At = None, limit: Limit = 50, offset: Seq = 0) -> Part:
    """The page table of the request that an event is shown with, newest entry first."""
    seen = await rt.history.context(session, at and ((await rt.history.detail(session, at)).request or at))
    return {"seq": seen.seq, "pages": seen.pages[::-1][offset : offset + limit], "total": len(seen.pages)}


def flat(value: Any) -> str:
    value = clipped(pictured(value), VALUE_CHARS)
    if isinstance(value, dict) and value:
        return "  ".join(f"{key}: {encode(item).decode()}" for key, item in value.items())
    return "" if value is None else as_text(value)


def cells(a: Entry | None, b: Entry | None) -> list[Part | None]:
    """Two entries with their texts in pieces, of which every second is what the other lacks."""
    found = [structs.asdict(entry) if entry else None for entry in (a, b)]
    for key in ("args", "value"):
        texts = [flat(cell[key] or None if key == "args" else cell[key]) if cell else "" for cell in found]
        is_like = a and b and (a.kind, a.name) == (b.kind, b.name)
        for cell, pieces in zip(found, wording.marked(*texts) if is_like else ([text] for text in texts), strict=True):
            if cell:
                cell[key] = pieces
    return found


@route(router, "GET /api/console/sessions/{session}/diff/{other}", "reader")
async def get_diff(rt: Rt, session: Existing, other: Other, limit: Limit = 100, offset: Seq = 0) -> Part:
    """Two sessions side by side. Their pairs of entries, and then their graphs' unlike items, are paged as one list."""
    found = await rt.history.diff(session, other)
    sides = [
        structs.asdict(side) | {"answer": None, "cost": cost(side.usd, side.unpriced)} for side in (found.a, found.b)
    ]
    items = [
        [Entry(item.seq, "item", item.id, value=item.data) if item else None for item in (unlike.a, unlike.b)]
        for unlike in found.graph
    ]
    pairs = [*((pair.same, pair.a, pair.b) for pair in found.pairs), *((False, a, b) for a, b in items)]

    def marked() -> Part:
        changed = [one for one in found.settings if one.name != "name"]  # Other instructions get another name.
        return {
            "pairs": [{"same": same, "cells": cells(a, b)} for same, a, b in pairs[offset : offset + limit]],
            "settings": {one.name: wording.marked(as_text(one.a), as_text(one.b)) for one in changed},
        }

    return {"sides": sides, "shared": found.shared, "total": len(pairs), **await asyncio.to_thread(marked)}


@route(router, "GET /api/console/search", "reader")
async def get_hits(rt: Rt, which: Chosen, text: str, limit: Limit = 50, offset: Seq = 0) -> Part:
    """A page of hits."""
    found = await rt.history.search(text, limit=limit, offset=offset, **which)
    return {"hits": found, "total": found.total}


@route(router, "GET /api/console/stats", "reader")
async def get_stats(rt: Rt, session: Among) -> Part:
    """`stats`, with each cost in the command line's words."""
    found = await rt.history.stats(session)
    costs = {name: cost(use.usd, use.unpriced) for name, use in found.models.items()}
    return structs.asdict(found) | {"cost": cost(found.usd, found.unpriced), "costs": costs, "time": time.time()}
