from typing import Annotated

from cyclopts import Parameter

from logos.cli.options import COMMON, FREE_TEXT, SESSION, By, Common, Key, person
from logos.cli.screen import output, styled, table
from logos.cli.text import write_json
from logos.events.errors import UsageError
from logos.history.feedback import Feedback
from logos.history.text import arguments, brief

Text = Annotated[str | None, FREE_TEXT]


async def feedback(
    session: Annotated[str | None, SESSION] = None,
    /,
    *,
    score: Annotated[float | None, Parameter(metavar="0_TO_1")] = None,
    label: Text = None,
    correction: Text = None,
    note: Text = None,
    turn: Annotated[int | None, Parameter(metavar="N")] = None,
    by: By = None,
    key: Key = None,
    common: Common = COMMON,
) -> int:
    """
    Args:
        session: The session to judge. With nothing to say of it, its feedback is listed, and with no session, all is.
        score: From 0, the worst, to 1, the best.
        label: A word to choose cases by, such as refunds.
        correction: What it should have answered.
        note: Why.
        turn: Judge only this turn, counted from 1.
    """
    is_given = any(value is not None for value in (score, label, correction, note, turn, by, key))
    async with common.runtime() as rt:
        if is_given and session is None:
            raise UsageError("Name the session that the feedback is on.")
        if is_given and session is not None:
            await rt.feedback(
                session, score, label=label, correction=correction, note=note, turn=turn, by=person(by), key=key
            )
        found = await rt.history.feedback(session)
    if common.json:
        write_json(found)
    elif found:
        rows = [
            [
                (one.session, "bold"),
                str(one.turn or ""),
                one.kind,
                "" if one.score is None else f"{one.score:g}",
                one.by or "",
                said(one),
            ]
            for one in found
        ]
        table(("SESSION", ">TURN", "KIND", ">SCORE", "BY", "WHAT"), rows)
    else:
        output(
            styled(
                "It is stored, and will be logged by the process that has the session."
                if is_given
                else "There is no feedback."
            )
        )
    return 0


def said(one: Feedback) -> str:
    call = one.tool and one.tool + arguments(one.args, 80)
    return brief(
        " · ".join(filter(None, [call, one.label, one.correction and f"→ {brief(one.correction)}", one.note])), 400
    )
