"""Routes for feedback, and for the reports of evaluations."""

from typing import Annotated, Any, Final

from fastapi import APIRouter, HTTPException
from pydantic import Field

from logos.evals.report import Evaluation, Outcome
from logos.events.errors import UsageError
from logos.history.feedback import Feedback
from logos.server.routing import Body, Existing, Key, Name, Rt, Who, route

router: Final = APIRouter(prefix="/api")


class Judging(Body):
    """At least one of the score, the label, the correction and the note."""

    score: Annotated[float, Field(ge=0, le=1)] | None = None
    label: str | None = None
    correction: Any = None
    """What it should have answered."""
    note: str | None = None
    turn: int | None = None
    """Counted from 1. By default, the feedback is on the whole session."""


@route(router, "POST /sessions/{session}/feedback", "approver")
async def give_feedback(rt: Rt, who: Who, session: Existing, body: Judging, key: Key = None) -> list[Feedback]:
    """Judge a session or a turn, and get all of its feedback. The log names the token's owner, and nothing is woken."""
    await rt.feedback(session, **body.model_dump(), by=who.name, key=key)
    return await rt.history.feedback(session)


@route(router, "GET /sessions/{session}/feedback", "reader")
async def list_feedback(rt: Rt, session: Existing) -> list[Feedback]:
    """What people said of a session and its children, and what they denied, edited or undid."""
    return await rt.history.feedback(session)


@route(router, "GET /evaluations", "reader")
async def list_evaluations(rt: Rt) -> list[Outcome]:
    """Newest first."""
    return await rt.history.evaluations()


@route(router, "GET /evaluations/{name}", "reader")
async def evaluation(rt: Rt, name: Name) -> Evaluation:
    """An evaluation's report. Its runs are sessions, to read or to compare with their records."""
    try:
        return await rt.history.evaluation(name)
    except UsageError as error:
        raise HTTPException(404, str(error)) from None
