"""The gate: schema, policy, checks, approval. Any deny wins, and no verdict is a deny."""

import re
from hashlib import sha256
from typing import Any, Final

import msgspec

from logos.events.event import Event, Type
from logos.events.messages import Verdict
from logos.events.spec import CheckSpec, ToolSpec
from logos.events.values import as_text, clip, encode
from logos.kernel import waits
from logos.kernel.journal import Journal
from logos.kernel.roster import OUTPUT_CHECK
from logos.kernel.state import OpenCall

ALLOW: Final = Verdict.allow()
PLACEHOLDER: Final = re.compile(r"\[secret:(\w+)\]")


def admit(log: Journal, call: OpenCall, tool: ToolSpec) -> bool:
    """Whether a tool call may be sent now. If not, it has been refused, or something is being waited for."""
    roster, args = log.roster, log.read(call.seq).content["args"]
    if misfit := roster.misfit(tool, args):
        log.refuse(call, "error", f"Invalid arguments for {tool.name}. {misfit}")
        return False
    verdicts = own_verdicts(log, call, tool, args)
    checks = roster.checks_before(tool.name) if roster.checks else []
    if not verdicts and not checks:
        return True
    verdict = judge(log, call.seq, checks, verdicts, tool)
    if verdict and verdict.action != "allow":
        opening = "The call was denied." if verdict.action == "deny" else "The call was not made. Revise it."
        log.refuse(call, "denied", f"{opening} {verdict.why}", max(log.state.case(call.seq).verdicts.values()))
    return verdict is ALLOW


def own_verdicts(log: Journal, call: OpenCall, tool: ToolSpec, args: dict[str, Any]) -> dict[str, Verdict]:
    """The verdicts that need no plugin. They are reached afresh each time, right up to dispatch."""
    roster, verdicts = log.roster, {}
    if roster.policy:
        counts = dict.fromkeys(roster.tools, 0) | log.state.spent.calls
        counts[tool.name] -= call.attempt > 0 and counts[tool.name] > 0  # A call never counts itself.
        facts = {"tool": tool.name, "args": with_defaults(tool, args), "vars": log.vars, "calls": counts}
        if match := roster.policy.judge(facts, log.now):
            verdicts[f"rule:{match[0]}"] = match[1]
    if tool.approval:
        verdicts["tool"] = Verdict.ask(f"{tool.name} always needs approval.")
    for seq in log.state.unknown:
        earlier = log.subject(seq)
        if earlier["tool"] == tool.name and with_defaults(tool, earlier["args"]) == with_defaults(tool, args):
            verdicts["repeat"] = Verdict.ask(f"The same call was made before, with an unknown outcome (event {seq}).")
    if roster.settings.secrets and tool.effect != "read" and (found := PLACEHOLDER.search(as_text(args))):
        verdicts["secret"] = Verdict.deny(f"{found[0]} only stands for a secret, and must not be written in its place.")
    return verdicts


def with_defaults(tool: ToolSpec, args: dict[str, Any]) -> dict[str, Any]:
    """The arguments as the tool will see them, so that leaving one out cannot slip past a rule."""
    properties = tool.schema.get("properties", {})
    return {name: p["default"] for name, p in properties.items() if isinstance(p, dict) and "default" in p} | args


def judge(
    log: Journal, of: int, checks: list[CheckSpec], verdicts: dict[str, Verdict], tool: ToolSpec | None = None
) -> Verdict | None:
    """Allow, deny or revise the event `of`, or None while a check or a person has yet to answer."""
    case = log.state.case(of)
    if case.wait:
        return None
    if case.closed:
        return Verdict.deny(waits.refusal(log.read(case.closed)))
    for by, verdict in verdicts.items():
        if by not in case.verdicts or logged(log.read(case.verdicts[by])) != verdict:
            record(log, of, by, verdict, of)
    if all(verdict.action != "deny" for verdict in verdicts.values()):
        found = {f"check:{check.name}": checked(log, of, check) for check in checks}
        if None in found.values():
            return None
        verdicts = verdicts | {by: verdict for by, verdict in found.items() if verdict}
    for action in ("deny", "revise"):
        if reasons := [verdict.why for verdict in verdicts.values() if verdict.action == action]:
            return Verdict(action, " ".join(reasons))
    # An approval covers the reasons that the person was shown, for the tool as it was then.
    shape = sha256(encode([tool.name, tool.schema, tool.effect])).hexdigest()[:8] if tool else ""
    asks = {f"{by}@{shape}": verdict.why for by, verdict in verdicts.items() if verdict.action == "ask"}
    if asks.keys() <= set(case.approved):
        return ALLOW
    content = {}
    if tool and tool.rehearse:
        if not (rehearsal := log.report("rehearse", tool.name, of)):
            return None
        result = rehearsal.content
        content["preview"] = as_text(result["value"]) if "value" in result else f"The dry run failed: {result['error']}"
    waits.open_wait(log, "approval", of, " ".join(asks.values()), content, covers=list(asks))
    return None


def checked(log: Journal, of: int, check: CheckSpec) -> Verdict | None:
    by, limits = f"check:{check.name}", log.roster.settings.limits
    if seq := log.state.case(of).verdicts.get(by):
        return logged(log.read(seq))
    report = log.report("critic" if check.critic else "check", check.name, of)
    if report is None:
        return None
    try:
        verdict = parse(report)
    except ValueError as error:
        record(
            log,
            of,
            by,
            verdict := Verdict.deny(f"The check {check.name} failed: {error}"),
            report.seq,
            failed=True,
        )
        return verdict
    if verdict.action == "revise" and log.state.revisions.get(by, 0) >= limits.revisions:
        why = f"{verdict.why} (Sent back {limits.revisions} times already.)"
        verdict = Verdict.deny(why) if check.name == OUTPUT_CHECK else Verdict.ask(why)
    elif verdict.action == "allow" and verdict.confidence < limits.confidence:
        why = f"{check.name} allows it with a confidence of only {verdict.confidence:g}. {verdict.why}"
        verdict = Verdict.ask(why.strip(), confidence=verdict.confidence)
    record(log, of, by, verdict, report.seq)
    return verdict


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


def record(log: Journal, of: int, by: str, verdict: Verdict, cause: int, **data: Any) -> None:
    if verdict.confidence != 1:
        data["confidence"] = verdict.confidence
    log.log(Type.GATE_JUDGED, cause, {"of": of, "by": by, "action": verdict.action, **data}, {"why": verdict.why})


def logged(event: Event) -> Verdict:
    return Verdict(event.data["action"], event.content["why"], event.data.get("confidence", 1.0))


def review(log: Journal, of: int, checks: list[CheckSpec]) -> None:
    """Judge a result or an answer, and log the conclusion once there is one."""
    if verdict := judge(log, of, checks, {}):
        case = log.state.case(of)
        data = {"of": of, "action": verdict.action}
        log.log(Type.GATE_REVIEWED, case.closed or max(case.verdicts.values()), data, {"why": verdict.why})
