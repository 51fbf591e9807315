"""Policy rules from what people denied, edited, undid or always approved.

A rule is fitted to one half of the calls, and offered only if it holds on the other half.
"""

import difflib
import itertools
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any, Final, Literal, NamedTuple

from logos.evals import statistics, traces
from logos.evals.report import Proposal
from logos.evals.scoring import is_undone
from logos.events.event import KIN
from logos.events.spec import Rule, ToolSpec
from logos.history import backtest, feedback, reading
from logos.history.evaluations import digest
from logos.kernel.policy import Condition
from logos.session import load
from logos.store import Store

CHANCE: Final = 0.01  # Of any rule at all, where people's decisions have nothing to do with the calls.
FEWEST: Final = 5  # Held-out calls that a rule must rightly stop.
FEWEST_APPROVED: Final = 20  # Held-out calls that it must rightly let through.
MANY_SESSIONS: Final = 20  # With fewer, calls are held out one by one.
KEYWORDS: Final = "as break const continue else false for function if import in let loop namespace null package return"
NAME: Final = re.compile(rf"(?!({KEYWORDS.replace(' ', '|')}|true|var|void|while)$)[A-Za-z_]\w*", re.ASCII)

Fate = Literal["approved", "refused", "undone", "stood"]


class Example(NamedTuple):
    """A call, and what became of it. `asked_by` are the rules and checks that had a person asked."""

    session: str
    time: float
    tool: ToolSpec
    facts: dict[str, Any]
    fate: Fate
    asked_by: list[str]

    @property
    def is_bad(self) -> bool:
        return self.fate in ("refused", "undone")


def examples(store: Store, name: str, said: list[feedback.Feedback]) -> Iterator[Example]:
    root, inherited = load(store, name), reading.inherited(store, name)
    team = {member.name: member for member in traces.team(store, root)}
    decided = {
        (member.name, one.opened.data["of"]): one
        for member in team.values()
        for one in feedback.decisions(member, "approval")
        if one.closed.cause is None
    }
    whole = traces.trace(store, root, lambda member: member.index.tools)
    made = {id(call) for call in whole.writes}
    for call in whole.calls:
        is_own = call.seq > inherited if call.session == name else call.session.startswith(name + KIN)
        member, decision = team[call.session], decided.get((call.session, call.seq))
        if not (
            is_own and call.asked and (tool := member.index.tools.get(call.tool)) and (decision or id(call) in made)
        ):
            continue
        fate: Fate = "undone" if is_undone(call, said) else "approved" if decision else "stood"
        if decision and (call.args != call.asked or decision.is_edit or decision.closed.data["outcome"] == "denied"):
            fate = "refused"
        asked_by = [by.rpartition("@")[0] for by in decision.opened.data.get("covers", ())] if decision else []
        facts = {"tool": call.tool, "args": call.asked, "vars": member.vars, "calls": member.index.uncounted}
        yield Example(name, member.read(call.seq).time, tool, facts, fate, asked_by)


def halves(found: list[Example]) -> tuple[list[Example], list[Example]]:
    """Those to fit and those to hold out. A session's calls go together, and only its first is held out."""
    is_by_session = len({one.session for one in found}) >= MANY_SESSIONS
    groups: dict[str, list[Example]] = defaultdict(list)
    for one in found:
        groups[one.session if is_by_session else digest(one.session, one.facts["args"])].append(one)
    order = sorted(groups.items(), key=lambda group: (group[1][0].is_bad, digest(group[0])))
    return [one for _, group in order[::2] for one in group], [group[0] for _, group in order[1::2]]


def leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key in filter(NAME.fullmatch, value):
            yield from leaves(f"{path}.{key}", value[key])
    elif (
        isinstance(value, bool)
        or (isinstance(value, str) and len(value) <= 80 and value.isprintable())
        or (isinstance(value, int | float) and abs(value) < 2**53)
    ):
        yield path, value


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def columns(found: list[Example]) -> dict[str, list[tuple[Any, bool]]]:
    table = defaultdict(list)
    for one in found:
        for path, value in (*leaves("args", one.facts["args"]), *leaves("vars", one.facts["vars"])):
            table[path].append((value, one.is_bad))
    return table


def roundest(low: float, high: float) -> float:
    """The number from `low` up to but not including `high` that a person is likeliest to have had in mind."""
    for power in range(16, -10, -1):
        for step in (10.0**power, 10.0**power / 2):
            if low <= (number := round(math.ceil(low / step) * step, 10)) < high:
                return int(number) if number.is_integer() else number
    return low


def tests(column: list[tuple[Any, bool]]) -> Iterator[tuple[int, str]]:
    """Each comparison that splits these values, with how many more bad calls than good ones it catches."""
    gains = Counter[Any]()
    for value, is_bad in column:
        gains[value] += 1 if is_bad else -1
    if not all(is_number(value) for value, _ in column):
        yield from ((gain, f"== {json.dumps(value, ensure_ascii=False)}") for value, gain in gains.items())
        return
    values, total, below = sorted(gains), sum(gains.values()), 0
    for low, high in itertools.pairwise(values):
        below += gains[low]
        yield total - below, f"> {roundest(low, high)}"
        yield below, f"< {-roundest(-high, -low)}"


def guarded(tool: ToolSpec, path: str, test: str) -> str:
    """A rule that cannot be evaluated denies, so it must first make sure of whatever the schema does not."""
    top, *steps = path.split(".")
    field = tool.schema.get("properties", {}).get(steps[0]) if top == "args" and not steps[1:] else None
    is_typed = isinstance(field, dict) and field.get("type") in ("integer", "number", "string", "boolean")
    if is_typed and (steps[0] in tool.schema.get("required", ()) or (field or {}).get("default") is not None):
        return f"{path} {test}"
    places = [".".join([top, *steps[:depth]]) for depth in range(1, len(steps) + 1)]
    guards = [f"has({place})" + (f" && type({place}) == map" if place != path else "") for place in places]
    guards += [] if test.startswith("==") else [f"type({path}) in [int, double]"]
    return " && ".join([*guards, f"{path} {test}"])


def matcher(when: str) -> Callable[[Example], bool]:
    condition = Condition(when, "A rule", about_calls=True)
    return lambda one: condition.test(condition.bind(one.facts, one.time)) is True


def chance(found: list[Example], matches: Callable[[Example], bool]) -> float:
    caught = list(filter(matches, found))
    return statistics.fisher(
        sum(one.is_bad for one in caught), len(caught), sum(one.is_bad for one in found), len(found)
    )


def stopping(found: list[Example], fate: Fate, allowed: float) -> tuple[Rule, str] | None:
    """The one comparison that best tells the calls with this fate from the good ones, if it holds on the rest."""
    fitted, held = halves(found)
    tool, is_always = found[0].tool, all(one.is_bad for one in found)
    ranked = ((gain, path, test) for path, column in columns(fitted).items() for gain, test in tests(column))
    best = max(ranked, key=lambda one: one[0], default=None)
    if not (best or is_always):
        return None
    when = f"tool == '{tool.name}'" + ("" if is_always or not best else f" && {guarded(tool, *best[1:])}")
    matches = matcher(when)
    right, wrong = (sum(matches(one) and one.is_bad is is_bad for one in held) for is_bad in (True, False))
    # That people were asked about some calls and not others is the policy's doing, and says nothing of what they want.
    is_choice = fate == "refused" and any(one.fate == "approved" for one in found)
    chances = [chance([one for one in half if one.asked_by or not is_choice], matches) for half in (fitted, held)]
    if right < FEWEST or right <= wrong or not (is_always or max(chances) <= allowed):
        return None
    verb = "denied or edited" if fate == "refused" else "undid"
    name = f"{tool.name} {best[1].partition('.')[2]} {best[2]}" if best and not is_always else tool.name
    rule = Rule(
        name=name, when=when, then="deny" if fate == "refused" else "ask", why=f"People {verb} calls like this."
    )
    bad = sum(one.is_bad for one in held)
    counts = (
        f"it stops {right} of the {bad} that people {verb}, and {wrong} of the {len(held) - bad} that they let stand"
    )
    return rule, f"It was made from {len(fitted)} calls. Of {len(held)} others, {counts}."


def allowing(found: list[Example], asking: Rule) -> tuple[Rule, str] | None:
    """Stop asking about what is always approved, but never about a larger number than any that was."""
    fitted, held = halves(found)
    tool = found[0].tool
    numbers = {path: column for path, column in columns(fitted).items() if all(is_number(v) for v, _ in column)}
    bounds = [
        guarded(tool, path, f"<= {max(column)[0]}") for path, column in numbers.items() if path.startswith("args.")
    ]
    when = " && ".join([f"tool == '{tool.name}'", *bounds, f"({asking.when})"])
    if any(one.is_bad for one in found) or (spared := sum(map(matcher(when), held))) < FEWEST_APPROVED:
        return None
    rule = Rule(name=f"{tool.name} within {asking.name}", when=when, then="allow")
    return (
        rule,
        f"It was made from {len(fitted)} calls. Of {len(held)} others it lets {spared} through, all approved.",
    )


def toml(policy: list[Rule]) -> list[str]:
    fields = ([(key, getattr(rule, key)) for key in rule.__struct_fields__] for rule in policy)
    tables = (
        ["[[policy]]", *(f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in rule if v), ""] for rule in fields
    )
    return [line for table in tables for line in table]


def propose(store: Store, policy: list[Rule], names: list[str]) -> list[Proposal]:
    said = {name: feedback.feedback(store, name) for name in names}
    today = [(rule, matcher(rule.when)) for rule in policy]
    by_tool = defaultdict(list)
    for one in (one for name in names for one in examples(store, name, said[name])):
        by_tool[one.tool.name].append((one, next((rule for rule, matches in today if matches(one)), None)))
    groups: list[tuple[list[Example], Fate]] = []
    found: list[tuple[int, Rule, str]] = []
    for calls in by_tool.values():  # Only what today's policy would still let through, or still ask about.
        refusable = [one for one, rule in calls if one.fate != "undone" and not (rule and rule.then == "deny")]
        unasked = [
            one for one, rule in calls if not (one.asked_by or one.tool.approval or (rule and rule.then != "allow"))
        ]
        pairs: list[tuple[list[Example], Fate]] = [(refusable, "refused"), (unasked, "undone")]
        groups += [(some, fate) for some, fate in pairs if any(one.fate == fate for one in some)]
        for at, asking in enumerate(policy):
            asked = [one for one, rule in calls if rule is asking and f"rule:{asking.name}" in one.asked_by]
            is_only = all(len(one.asked_by) == 1 for one in asked)
            if asking.then == "ask" and asked and is_only and (made := allowing(asked, asking)):
                found.append((at, *made))
    found += [(0, *made) for some, fate in groups if (made := stopping(some, fate, CHANCE / len(groups)))]
    good = {name for name in names if feedback.rating(said[name]) != "bad"}
    return [proposal(store, policy, names, good, *one) for one in found if all(one[1].name != r.name for r in policy)]


def proposal(
    store: Store, policy: list[Rule], names: list[str], good: set[str], at: int, rule: Rule, evidence: str
) -> Proposal:
    changed = [*policy[:at], rule, *policy[at:]]
    diff = "\n".join(
        difflib.unified_diff(toml(policy), toml(changed), "policy", "policy, as proposed", n=5, lineterm="")
    )
    tested = backtest.backtest(store, changed, [], names)
    stops = [stop for stop in tested.stops if stop.by == f"rule:{rule.name}"]
    sessions = {stop.session.partition(KIN)[0] for stop in stops}
    if rule.then == "allow":
        spared = len(backtest.backtest(store, policy, [], names).stops) - len(tested.stops)
        told = f"it spares people {spared} approvals, and holds nothing"
    else:
        told = f"it stops {len(stops)} calls, and holds {len(sessions & good)} of the {len(good)} that nobody faulted"
    told = f"In a backtest of {len(names)} sessions {told}."
    return Proposal("policy", diff, [evidence, told], rule=rule, stops=stops, held=sorted(sessions & good))
