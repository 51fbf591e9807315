"""Routes that read a graph, change it, and promote a fork's."""

from typing import Annotated, Any, Final

from fastapi import APIRouter, Query
from msgspec import Struct

from logos.api import Item
from logos.server.routing import Addressed, At, Body, Existing, Key, Rt, Seq, route

router: Final = APIRouter(prefix="/api")


class Patch(Body):
    changes: list[dict[str, Any]]


class Promoting(Body):
    dry_run: bool = False
    """Only list the changes."""
    expect: list[dict[str, Any]] | None = None
    """A dry run's answer. If the changes are no longer those, nothing is merged and the status is 409."""


class Items(Struct):
    """`total` counts the objects before `limit`. Only relations between the objects here are included."""

    objects: list[Item]
    relations: list[Item]
    total: int


@route(router, "GET /sessions/{session}/graph", "reader")
async def get_graph(
    rt: Rt,
    session: Existing,
    at: At = None,
    around: Annotated[str | None, Query(description="Only what is within `depth` relations of this object.")] = None,
    depth: Annotated[int, Query(ge=0, le=10)] = 1,
    limit: Annotated[int, Query(ge=1, le=100_000, description="Of objects. The last to change are kept.")] = 1000,
    offset: Seq = 0,
) -> Items:
    """A session's graph."""
    graph = await rt.graph(session, at)
    graph = graph if around is None else graph.around(around, depth)
    objects = graph.objects()
    kept = {item.id for item in sorted(objects, key=lambda item: -item.seq)[offset : offset + limit]}
    relations = [item for item in graph.relations() if item.source in kept and item.target in kept]
    return Items([item for item in objects if item.id in kept], relations, len(objects))


@route(router, "POST /sessions/{session}/graph", "admin")
async def patch_graph(rt: Rt, session: Addressed, body: Patch, key: Key = None) -> dict[str, int]:
    """Change a graph, all or nothing. The answer has the new versions. A conflict has the status 409."""
    return await rt.patch(session, *body.changes, key=key)


@route(router, "POST /sessions/{session}/promote", "admin")
async def promote(rt: Rt, session: Existing, body: Promoting | None = None) -> list[dict[str, Any]]:
    """Merge a fork's graph into its parent's, all or nothing. A repeat finds nothing more to merge."""
    body = body or Promoting()
    return await rt.promote(session, dry_run=body.dry_run, expect=body.expect)
