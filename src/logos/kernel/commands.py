"""What a session has decided, as data. Its owner commits the events and deliveries, and then runs the commands."""

from operator import attrgetter
from typing import NamedTuple

from logos.events.data import Amounts
from logos.events.event import Delivery, Event
from logos.kernel import calls
from logos.kernel.session_log import SessionLog
from logos.kernel.state import OpenCall


class Start(NamedTuple):
    """Submit an attempt. Unless it is a model's, it is assigned a receipt before the commit."""

    call: OpenCall


class Stop(NamedTuple):
    """Ask the attempt in flight to stop."""

    call: OpenCall


class Ready(NamedTuple):
    events: list[Event]
    deliveries: list[Delivery]
    commands: list[Start | Stop]
    charges: Amounts = {}


def ready(log: SessionLog) -> Ready:
    """All that has been decided since the last commit."""
    state = log.state
    committed = state.seq - len(log.fresh)
    started = sorted([call for call in state.calls.values() if call.started > committed], key=attrgetter("started"))
    commands: list[Start | Stop] = list(map(Start, started))
    if state.cancel or state.undo or state.ending:
        commands += [Stop(call) for call in state.calls.values() if call.started and calls.is_stopping(log, call)]
    return Ready(log.fresh, log.outbox, commands, log.charges)
