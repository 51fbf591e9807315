"""The gate: schema, policy, checks, approval. Any deny wins, and no verdict is a deny."""

from hashlib import sha256
from typing import Any, Final

import msgspec

from logos.events.data import Data, extended
from logos.events.event import Event, Type
from logos.events.messages import Verdict
from logos.events.spec import CheckSpec, ToolSpec
from logos.events.values import as_text, clip, encode
from logos.kernel import intents, provenance, relatives, waits
from logos.kernel.agent_index import OUTPUT_CHECK, with_defaults
from logos.kernel.session_log import Consulted, SessionLog
from logos.kernel.state import GateState, OpenCall

Found = list[provenance.Doubtful] | None

ALLOW: Final = Verdict.allow()
CHANGED: Final = "This has changed since it was approved."


def admit(log: SessionLog, call: OpenCall, tool: ToolSpec) -> bool:
    """Whether a tool call may be sent now. If not, it has been refused, or something is being waited for."""
    verdict = examine(log, call, tool)
    if verdict and verdict.action != "allow":
        opening = "The call was denied." if verdict.action == "deny" else "The call was not made. Revise it."
        log.refuse(call, "denied", f"{opening} {verdict.why}".strip(), max(log.state.gate(call.seq).verdicts.values()))
    return verdict is ALLOW


def fits(log: SessionLog, call: OpenCall, tool: ToolSpec) -> bool:
    if misfit := log.index.misfit(tool.schema, log.args(call)):
        log.refuse(call, "error", f"Invalid arguments for {tool.name}. {misfit}")
    return not misfit


def examine(log: SessionLog, call: OpenCall, tool: ToolSpec) -> Verdict | None:
    """The verdict on a call as things stand, or None while a check or a person has yet to answer."""
    provenance.trace(log, call, tool)
    if log.index.policies and (log.state.parent or log.state.children or call.counts):
        known = facts(log, tool, log.args(call), call)
        now = log.now - log.state.lag
        if counting := [by for by, policy in log.index.policies.items() if policy.needs_calls(known, now)]:
            log.consult(Type.GATE_COUNTED, call.seq, lambda: count_tree(log, call, counting))
    verdicts = own_verdicts(log, call, tool, log.args(call))
    checks = log.index.checks_before(tool.name) if log.index.checks else []
    return judge(log, call.seq, checks, verdicts, tool) if verdicts or checks else ALLOW


def rulings(
    log: SessionLog, tool: ToolSpec, args: dict[str, Any], call: OpenCall | None = None, found: Found = None
) -> dict[str, Verdict]:
    """What policy and provenance say of a call. `found` stands in for what the call's own trace has."""
    index, verdicts = log.index, {}
    is_guarded = call is not None and provenance.is_guarded(log, call, tool)
    if not (index.policies or is_guarded):
        return {}
    found = provenance.traced(log, call) if call and found is None else found or []
    known = facts(log, tool, args, call, found)
    counted = log.read(call.counts).data["calls"] if call and call.counts else {}
    for by, policy in index.policies.items():
        counts = index.uncounted | counted.get(by, log.state.spent.calls)
        if call and call.counted == tool.name:  # A call never counts itself.
            counts[tool.name] -= 1
        if match := policy.judge(known | {"calls": counts}, log.now - log.state.lag):
            verdicts[f"{by}:{match[0]}"] = match[1]
            is_guarded &= not (match[1].action == "allow" and match[0] in policy.aware)
    held = provenance.verdict(log, tool, found) if is_guarded else None
    return verdicts | ({"provenance": held} if held else {})


def facts(
    log: SessionLog, tool: ToolSpec, args: dict[str, Any], call: OpenCall | None, found: Found = None
) -> dict[str, Any]:
    whole = with_defaults(tool, args)
    known: dict[str, Any] = {"tool": tool.name, "args": whole, "vars": log.vars}
    known["untrusted"] = provenance.is_exposed(log, call) if call else bool(log.state.untrusted)
    if log.index.asks_origins:
        known["origins"] = provenance.origins(
            whole, provenance.traced(log, call) if call and found is None else found or []
        )
    return known


def count_tree(log: SessionLog, call: OpenCall, policies: list[str]) -> Consulted | None:
    """A rule counts the calls of the agent that has it, and of every agent below that one."""
    relatives.lock(log, relatives.family(log))
    line = relatives.line(log)
    owners = [session for session in line[:-1] if session.index.settings.policy]
    tops = {f"inherited:{level}": session for level, session in enumerate(owners)} | {"rule": log}
    if len(owners) != len(log.index.settings.inherited):  # The rules have changed under it. More is the safer count.
        tops = dict.fromkeys(log.index.policies, line[0]) | {"rule": log}
    calls = {by: dict(sorted((+relatives.calls_below(log, tops[by])).items())) for by in policies}
    is_known = call.counts and log.read(call.counts).data["calls"] == calls
    return None if is_known else ({"call": call.seq, "calls": calls}, None)


def own_verdicts(log: SessionLog, call: OpenCall, tool: ToolSpec, args: dict[str, Any]) -> dict[str, Verdict]:
    """The verdicts that need no plugin. They are reached afresh each time, right up to dispatch."""
    verdicts = rulings(log, tool, args, call)
    if log.state.rehearsal and tool.effect != "read" and not (tool.rehearse or log.state.case):
        verdicts["rehearsal"] = Verdict.ask(
            f"This is a rehearsal, and {tool.name} has no dry run: it would really run."
        )
    if tool.approval:
        verdicts["tool"] = Verdict.ask(f"{tool.name} always needs approval.")
    elif "approval" in log.read(call.seq).data:
        verdicts["tool"] = Verdict.ask(f"This call of {tool.name} needs approval.")
    verdicts |= intents.verdicts(log, call)
    for name in log.index.settings.secrets if tool.effect != "read" else ():  # Hosts refuse the unnamed ones.
        if f"[secret:{name}]" in (text := as_text(args)) or f"[secret:{name}:" in text:
            why = f"[secret:{name}] only stands for a secret, and must not be written in its place."
            verdicts["secret"] = Verdict.deny(f"{why} Leave that part as it is.")
    return verdicts


def judge(
    log: SessionLog, of: int, checks: list[CheckSpec], verdicts: dict[str, Verdict], tool: ToolSpec | None = None
) -> Verdict | None:
    """Allow, deny or revise the event `of`, or None while a check or a person has yet to answer."""
    gathered = log.state.gate(of)
    if gathered.wait:
        return None
    if gathered.closed:
        return Verdict.deny(waits.refusal(log.read(gathered.closed)))
    for by, verdict in verdicts.items():
        if by not in gathered.verdicts or logged(log.read(gathered.verdicts[by])) != verdict:
            record(log, of, by, verdict, of)
    if all(verdict.action != "deny" for verdict in verdicts.values()):
        # A critic sees only the log, so once a person has answered its doubt there is nothing new to ask it.
        due = [c for c in checks if not (c.critic and cover(f"check:{c.name}", tool) in gathered.approved)]
        found = {f"check:{check.name}": checked(log, of, check) for check in due}
        if None in found.values():
            return None
        verdicts = verdicts | {by: verdict for by, verdict in found.items() if verdict}
    for action in ("deny", "revise"):
        if reasons := [verdict.why for verdict in verdicts.values() if verdict.action == action]:
            return Verdict(action, " ".join(reasons))
    asks = {cover(by, tool): verdict.why for by, verdict in verdicts.items() if verdict.action == "ask"}
    return ALLOW if not asks or is_approved(log, of, gathered, asks, tool) else None


def cover(by: str, tool: ToolSpec | None) -> str:
    """What an approval answers: one rule or check, for the tool as it was then."""
    return f"{by}@{sha256(encode([tool.plugin, tool.name, tool.schema, tool.effect])).hexdigest()[:8]}" if tool else by


def is_approved(log: SessionLog, of: int, gathered: GateState, asks: dict[str, str], tool: ToolSpec | None) -> bool:
    """Whether a person has seen these reasons and today's preview, and approved. If not, one is asked."""
    approvals = min(map(gathered.approved.count, asks))
    if approvals > 1:  # Words that differ every time, such as a clock's, must not ask for ever.
        return True
    why, content = " ".join(asks.values()), {}
    if tool and tool.rehearse and tool.plugin:
        if not (rehearsal := log.report("rehearse", tool.name, of)):
            return False
        result = rehearsal.content
        content["preview"] = as_text(result["value"]) if "value" in result else f"The dry run failed: {result['error']}"
    if approvals:
        shown = log.read(gathered.shown).content
        same_reasons = all(f" {reason} " in f" {shown['why']} " for reason in asks.values())
        if same_reasons and shown.get("preview") == content.get("preview"):
            return True
    waits.open_wait(log, "approval", of, f"{CHANGED} {why}" if gathered.shown else why, content, covers=list(asks))
    return False


def checked(log: SessionLog, of: int, check: CheckSpec) -> Verdict | None:
    by, limits = f"check:{check.name}", log.index.settings.limits
    if seq := log.state.gate(of).verdicts.get(by):
        return logged(log.read(seq))
    report = log.report("critic" if check.critic else "check", check.name, of)
    if report is None:
        return None
    try:
        verdict = parse(report)
    except ValueError as error:
        verdict = Verdict.deny(f"The check {check.name} failed: {error}")
        record(log, of, by, verdict, report.seq, failed=True)
        return verdict
    about = topic(log.read(of))
    if verdict.action == "revise" and log.state.revisions.get(f"{by} {about}", 0) >= limits.revisions:
        why = f"{verdict.why} (Sent back {limits.revisions} times already.)"
        verdict = Verdict.deny(why) if check.name == OUTPUT_CHECK else Verdict.ask(why)
    elif verdict.action == "allow" and verdict.confidence < limits.confidence:
        why = f"{check.name} allows it with a confidence of only {verdict.confidence:g}. {verdict.why}"
        verdict = Verdict.ask(why.strip(), confidence=verdict.confidence)
    record(log, of, by, verdict, report.seq, about=about)
    return verdict


def topic(judged: Event) -> str:
    """Send-backs are counted apart for each of these, so that allowing one does not start another's count again."""
    if judged.data["kind"] == "model":
        return "answer"
    return f"{'result' if judged.type == Type.CALL_FINISHED else 'call'}:{judged.data['name']}"


def parse(report: Event) -> Verdict:
    if report.data["status"] != "ok":
        raise ValueError(report.content["error"])
    value = report.content["value"] if report.data["kind"] == "check" else report.content["text"]
    try:
        if report.data["kind"] == "check":
            return msgspec.convert(value, Verdict)
        return msgspec.json.decode(value[value.find("{") : value.rfind("}") + 1], type=Verdict)
    except msgspec.DecodeError:
        raise ValueError(f"it returned {clip(encode(value).decode(), 200)}, not a verdict.") from None


def record(log: SessionLog, of: int, by: str, verdict: Verdict, cause: int, **more: object) -> None:
    data = extended({"of": of, "by": by, "action": verdict.action}, more)
    if verdict.confidence != 1:
        data["confidence"] = verdict.confidence
    log.log(Type.GATE_JUDGED, cause, data, {"why": verdict.why})


def logged(event: Event) -> Verdict:
    return Verdict(event.data["action"], event.content["why"], event.data.get("confidence", 1.0))


def review(log: SessionLog, of: int, checks: list[CheckSpec]) -> None:
    """Judge a result or an answer, and log the conclusion once there is one."""
    if verdict := judge(log, of, checks, {}):
        gathered = log.state.gate(of)
        data: Data = {"of": of, "action": verdict.action}
        log.log(
            Type.GATE_REVIEWED,
            gathered.closed or max(gathered.verdicts.values(), default=of),
            data,
            {"why": verdict.why},
        )
