"""One intent, one effect: a write whose outcome was not seen is settled before it is sent again, whoever asks."""

from typing import Final

from logos.events.data import Data, Outcome
from logos.events.event import KIN, Type, ancestors
from logos.events.messages import Verdict
from logos.events.spec import ToolSpec
from logos.kernel import matching, relatives, waits
from logos.kernel.relatives import Known
from logos.kernel.session_log import SessionLog
from logos.kernel.state import OpenCall

FIRST_SECONDS: Final = 0.25  # Before looking again. Each later pause is as long as all those before it.
LONGEST_SECONDS: Final = 5.0  # Between looks at another session's call.


def follow(log: SessionLog, call: OpenCall, tool: ToolSpec, stopping: bool = False) -> bool:
    """Take in what other calls have made of the same intent. False if that ends this call, or it has to wait."""
    matching.match(log, call, tool)
    if not call.matched:
        return True
    matched, intent = log.read(call.matched), log.state.intents.get(call.key)
    if intent and intent.status in ("settled", "done"):
        told = intent.status == "done"  # Another asker has had it, so this may be meant.
        log.finish(call, "ok", {"value": matched.content["value"]}, matched.seq, shared=True, told=told)
    elif intent and intent.status == "closed":
        error = "Not made: another attempt at the same call has ended meanwhile, and nothing of it stands."
        log.finish(call, "error", {"error": error}, matched.seq, shared=True)
    elif "busy" in matched.data and not stopping:
        pause = min(max(FIRST_SECONDS, log.now - matched.time), LONGEST_SECONDS)
        pause_for(log, call, log.now + pause, f"Another call to {call.name} has yet to find out what it did.")
    else:
        return True
    return False


def reconsider(log: SessionLog, call: OpenCall, tool: ToolSpec) -> None:
    """Withdraw a question to a person, if what it was about has changed."""
    if (call.matched or call.seen) and matching.match(log, call, tool):
        waits.close(log, log.state.waits[log.state.gate(call.seq).wait], "withdrawn", call.matched)


def pause_for(log: SessionLog, call: OpenCall, until: float, why: str) -> None:
    waits.open_wait(log, "timer", call.seq, why, None, until=until, brief=True, settling=True)


def probe(log: SessionLog, call: OpenCall, tool: ToolSpec | None, stopping: bool = False) -> bool:
    """Ask the tool's probe. False if it found the result, or has more to say. Else `call.unsure` is the answer."""
    intent = log.state.intents.get(call.key)
    if not (tool and tool.probe and intent and intent.status != "running") or (
        call.matched and "far" in log.read(call.matched).data
    ):
        return True
    # A tool that raised an error of its own had its answer. It is not sent again on the strength of that, though.
    deadline = intent.ended + tool.settle if intent.lost or not call.lost else 0.0
    answer = log.report("probe", call.name, call.seq, early=log.now < deadline)
    if answer is None:
        return False
    if answer.data["status"] == "ok":
        log.finish(call, "ok", answer.content, answer.seq, found=True)
        return False
    if tool.transaction and call.unsure and not stopping and call.kind == "tool":
        why = f"Asking the database of {call.name} again whether it was committed. {answer.content.get('error', '')}"
        pause_for(log, call, log.now + min(max(FIRST_SECONDS, log.now - intent.ended), tool.timeout, 30), why)
        return False
    if answer.data["status"] == "not_done" and call.unsure and not stopping:
        pause = max(FIRST_SECONDS, min(log.now - intent.ended, tool.settle / 4))
        why = f"No sign of {call.name} yet, but its request may still land. Looking again."
        pause_for(log, call, min(deadline, log.now + pause), why)
        return False
    return True


def verdicts(log: SessionLog, call: OpenCall) -> dict[str, Verdict]:
    """What the gate has to ask about the call's precedents. An approval covers only those that it was shown."""
    found = {}
    for seq in log.read(call.seq).data.get("rewords", ()) if call.caller else ():
        earlier = f"{call.name}({matching.quoted(log.read(seq).content['args'])}), c{seq}"
        found[f"abandoned:{seq}"] = Verdict.ask(
            f"Its caller gave up waiting for an earlier call: {earlier}. {matching.TWICE}"
        )
    if not call.matched:
        return found
    matched, reasons = log.read(call.matched), []
    if call.unsure and call.effect == "write" and "earlier" in matched.data:
        where = f"c{matched.data['earlier']} of {matched.data['session']}"
        reasons.append(f"The same call was made before, with an unknown outcome ({where}, key {call.key}).")
        earlier = log.read(log.state.intents[call.key].args).content["args"]
        if earlier != log.args(call):
            reasons.append(f"Its arguments were {matching.quoted(earlier)}.")
    if (not call.attempt or matching.has_done_nothing(log, call)) and matched.content and "why" in matched.content:
        reasons.append(matched.content["why"])
    return found | ({f"repeat:{call.matched}": Verdict.ask(" ".join(reasons))} if reasons else {})


def settlement(known: Known, outcome: Outcome) -> Data:
    """The data of the request by which a person settles an intent, in the session that has it."""
    intent = known.intent
    asked = known.holder.read(known.holder.read(intent.result).data["call"]).data
    about: Data = {"kind": "settle", "name": intent.tool, "effect": asked.get("effect", "write"), "of": intent.result}
    return about | {"key": known.key, "outcome": outcome, "attempts": intent.attempts}


def unsettled(log: SessionLog, anywhere: bool = False) -> list[Known]:
    """The writes that have yet to be settled: of a session and its descendants, or of its whole family."""
    roots = relatives.family(log)
    if not (log.state.intents or any(relatives.troubled(log, roots).values())):
        return []
    return [
        known
        for known in relatives.intents(log, roots).values()
        if known.intent.status == "unknown" and known.intent.result
        if anywhere or f"{known.holder.name}{KIN}".startswith(f"{log.name}{KIN}")
        if not any(call.key == known.key and call.attempt for call in known.holder.state.calls.values())
    ]


def settle(log: SessionLog, call: OpenCall) -> None:
    """Serve a call that settles an earlier one, with a person's word or else the probe's."""
    tool, asked = log.index.tools.get(call.name), log.read(call.seq)
    if not follow(log, call, tool or ToolSpec(name=call.name)):
        return None
    is_far = bool(call.matched) and "far" in log.read(call.matched).data
    if "outcome" not in asked.data:
        if not call.unsure or probe(log, call, tool):
            error = "Its outcome is still unknown." if call.unsure else "It did not happen."
            log.finish(call, "unknown" if call.unsure else "not_done", {"error": error})
        return None
    intent = log.state.intents[call.key]
    args = matching.quoted(log.read(intent.args).content["args"])
    if asked.data["outcome"] != "done" and asked.data["attempts"] != intent.attempts:
        return log.finish(call, "error", {"error": "It has been tried again since. Find out once more."})
    if intent.status == "not_done" and not intent.ended:
        return log.finish(call, "error", {"error": "Another person has settled it already."})
    if asked.data["outcome"] == "done":
        log.finish(call, "ok", {"value": asked.content["value"]}, found=True, shared=is_far)
        news = f"did happen. Its result: {matching.quoted(asked.content['value'])}"
    else:
        log.finish(call, "not_done", {"error": "It did not happen."})
        news = "did not happen."
    told = {"text": f"A person found out that {call.name}({args}) {news}"}
    log.log(Type.MESSAGE_ADDED, log.state.seq, {}, told)
    for name in ancestors(log.name):  # Any of them may be about to ask for it again.
        log.post(name, Type.MESSAGE_ADDED, {}, told)
    return None
