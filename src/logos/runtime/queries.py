"""What a plugin may ask about the log while one of its calls is open. Nothing here is logged."""

from collections.abc import Callable
from typing import Any, Final

from logos.core import Session
from logos.graph import steps
from logos.graph.patches import Logged

QUERIES: Final[dict[str, Callable[..., Any]]] = {
    "item": lambda session, at, id: Logged(session, at).item(id),
    "listed": lambda session, at, prefix: Logged(session, at).listed(prefix),
    "story": steps.story,
}


def answer(session: Session, what: str, args: dict[str, Any]) -> Any:
    return QUERIES[what](session, **args)
