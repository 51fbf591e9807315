"""What a person whose token is scoped to some vars can reach. To them, no other session exists."""

import contextlib
from collections.abc import Mapping
from typing import Any

from logos.api import Runtime
from logos.events.errors import Forbidden, NotFound
from logos.events.event import OWN, root_of
from logos.events.scopes import covers, within
from logos.server.person import Person


async def is_theirs(rt: Runtime, who: Person, session: str) -> bool:
    with contextlib.suppress(NotFound):
        await rt.read(session, limit=0)
        return not session.startswith(OWN) and covers(who.vars, await rt.vars(root_of(session)))
    return False


async def find(rt: Runtime, who: Person, session: str) -> str:
    """The session that a person means by a name."""
    if not who.vars:
        await rt.read(session, limit=0)
        return session
    for name in (session, within(who.vars, session)):
        if await is_theirs(rt, who, name):
            return name
    raise NotFound(session)


async def name(rt: Runtime, who: Person, session: str) -> str:
    """The same for one that may be new. Its name is marked, so that a clash cannot give another's session away."""
    if not who.vars:
        return session
    with contextlib.suppress(NotFound):
        return await find(rt, who, session)
    with contextlib.suppress(NotFound):
        await rt.read(marked := within(who.vars, session), limit=0)
        if not await is_theirs(rt, who, marked):
            raise Forbidden(f"The session {marked} has been erased, or is not yours. Choose another name.")
    return marked


def narrowed(who: Person, vars: Mapping[str, Any] | None) -> dict[str, Any]:
    """Vars that a request gives, with the person's own."""
    found = {**who.vars, **(vars or {})}
    if not covers(who.vars, found):
        raise Forbidden(f"The token of {who.name} fixes {', '.join(who.vars)}. Leave that out of `vars`.")
    return found


async def starting(rt: Runtime, who: Person, session: str | None, vars: Mapping[str, Any] | None) -> dict[str, Any]:
    """The options of `start` that keep a session inside the person's scope."""
    if not who.vars:
        return {"session": session, "vars": vars}
    named = None if session is None else await name(rt, who, session)
    is_known = vars is None and named is not None and await is_theirs(rt, who, named)
    return {"session": named} if is_known else {"session": named, "vars": narrowed(who, vars), "scope": [*who.vars]}
