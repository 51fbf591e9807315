"""A session with the children that are at work for it, which to a caller are one thing."""

from collections.abc import Iterator

from logos.events.data import Status
from logos.events.event import KIN
from logos.kernel.state import OpenWait, Spend
from logos.kernel.waits import ASSIGNED, BETWEEN_SESSIONS
from logos.session import Session, load
from logos.store import Store


class Tree:
    def __init__(self, store: Store, root: Session) -> None:
        self.root, self.sessions = root, [root]
        for session in self.sessions:
            self.sessions += [load(store, child) for child in session.state.children]
        self._store = store

    def waits(self) -> Iterator[tuple[str, Session, OpenWait]]:
        """Those that a person can see, each with its id here: `w7`, or `12~w7` for one in the child `~12`."""
        for session in self.sessions:
            path = f"{session.name}{KIN}".removeprefix(f"{self.root.name}{KIN}")
            for wait in session.state.waits.values():
                if wait.kind not in BETWEEN_SESSIONS:
                    yield f"{path}w{wait.seq}", session, wait

    def holding_up(self, of: int) -> list[str]:
        """The ids of the waits for a person that one of the root's calls or results has, itself or in its child."""
        child = f"{self.root.name}{KIN}{of}{KIN}"
        return [
            id
            for id, owner, wait in self.waits()
            if wait.kind in (*ASSIGNED, "capability", "site")
            and (wait.of == of if owner is self.root else f"{owner.name}{KIN}".startswith(child))
        ]

    @property
    def status(self) -> Status:
        status = self.root.status
        return "running" if status == "waiting" and not self.is_held else status

    @property
    def is_held(self) -> bool:
        """Whether it has a wait that a person can see, and no child is at work."""
        # A child that has ended, or that has yet to begin, means that a delivery is on its way.
        moving = any(child.status != "waiting" or self._store.inbox(child.name) for child in self.sessions[1:])
        return not moving and next(self.waits(), None) is not None

    @property
    def spent(self) -> Spend:
        """With what children have spent and their parents have not been charged for, or the other way round."""
        total = self.root.state.own
        for child in self.sessions[1:]:
            total.charge(child.state.spent.amounts())
            total.charge({name: -amount for name, amount in child.state.lent.items()})
        return total
