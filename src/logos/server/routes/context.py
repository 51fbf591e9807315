"""Routes about what the model sees."""

from typing import Annotated, Final, Literal

from fastapi import APIRouter, Path, Query

from logos.api import Result
from logos.events.messages import Message
from logos.history.explain import Seen
from logos.server.routing import MAX_SEQ, At, Existing, Rt, route

router: Final = APIRouter(prefix="/api")


@route(router, "GET /sessions/{session}/context", "reader")
async def get_context(rt: Rt, session: Existing, at: At = None) -> Seen:
    """Exactly what the model was sent, in its last request at or before an event."""
    return await rt.history.context(session, at)


@route(router, "GET /sessions/{session}/recall", "reader")
async def recall(
    rt: Rt, session: Existing, query: str, tokens: Annotated[int | None, Query(ge=1, le=10**7)] = None
) -> list[Message]:
    """What the pager would bring in for a query. Looking moves nothing."""
    return await rt.context(session, query, tokens)


@route(router, "POST /sessions/{session}/events/{seq}/{move}", "admin")
async def move_entry(
    rt: Rt, session: Existing, seq: Annotated[int, Path(ge=1, le=MAX_SEQ)], move: Literal["pin", "exclude", "restore"]
) -> Result:
    """Keep a message, a reply or a result in every request, take it out of the model's view, or end either."""
    await {"pin": rt.pin, "exclude": rt.exclude, "restore": rt.restore}[move](session, seq)
    return await rt.get(session)
