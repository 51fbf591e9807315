"""Undo, a saga: settle what is open, then run the inverses newest first, each a logged call."""

from logos.events.data import Data, extended
from logos.events.event import Type, is_erased
from logos.kernel import effects, handoffs, waits
from logos.kernel.session_log import SessionLog
from logos.kernel.state import Undo


def advance(log: SessionLog) -> None:
    state, undo = log.state, log.state.undo
    if undo is None or state.calls or state.children or state.is_handing:
        return
    if not undo.started:
        for wait in list(state.waits.values()):
            waits.close(log, wait, "withdrawn", undo.requested)
        if undo.has_probed or not probe_again(log, undo):
            log.log(Type.UNDO_STARTED, undo.requested, extended({}, effects.plan(log, undo.to)))
    elif undo.todo:
        result = log.read(undo.todo[-1])
        if handoffs.go_back(log, result.seq, undo.started):
            return
        child = effects.child_of(result)
        name = effects.agent_of(log, child) if child else result.data["name"]
        tool = log.index.tools.get(name)
        log.request("undo", name, undo.started, effect=(tool and tool.undo) or "write", of=result.seq)
    elif not handoffs.go_back(log, undo.to, undo.started):
        data: Data = {"to": undo.to, "through": undo.requested, "plan": undo.started, "failed": undo.failed}
        log.log(Type.UNDO_FINISHED, undo.started, data)


def probe_again(log: SessionLog, undo: Undo) -> bool:
    """A write whose outcome is unknown may have landed since, and can be reversed only if that is found out."""
    for key, intent in list(log.state.intents.items()):
        tool, result = log.index.tools.get(intent.tool), log.read(intent.result) if intent.result else None
        if intent.is_unsettled and result and tool and tool.probe and tool.name not in log.index.missing:
            is_ours = not effects.is_inherited(log, result) and effects.is_after(log, result.data["call"], undo.to)
            if is_ours and handoffs.is_ours(log, result.seq) and not is_erased(log.read(intent.args)):
                log.request("settle", tool.name, undo.requested, effect=tool.effect, of=result.seq, key=key)
    return bool(log.state.calls)
