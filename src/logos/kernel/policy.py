"""Conditions in CEL: a policy's rules, of which the first that matches decides, and filters on events."""

import functools
import re
from datetime import UTC, datetime
from typing import Any

from logos.events.errors import UsageError
from logos.events.event import ERASED, has_erased
from logos.events.messages import Verdict
from logos.events.spec import Rule
from logos.events.values import clip, decode, encode
from logos.kernel import conditions


@functools.cache
def environment(about_calls: bool) -> Any:
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_strings

    kind = cel.Type
    anything = kind.Map(kind.STRING, kind.DYN)
    variables = {"vars": anything, "now": kind.TIMESTAMP}
    if about_calls:
        variables |= {"tool": kind.STRING, "args": anything, "calls": kind.Map(kind.STRING, kind.INT)}
        variables |= {"untrusted": kind.BOOL, "origins": kind.Map(kind.STRING, kind.STRING)}
    else:
        variables |= {"event": anything, "match": kind.List(kind.DYN)}
    return cel.NewEnv(variables=variables, extensions=[ext_strings.ExtStrings()])


class Condition:
    def __init__(self, source: str, label: str, *, about_calls: bool = False) -> None:
        from cel_expr_python import cel

        self._env = environment(about_calls)
        try:
            self._program = self._env.compile(source)
        except RuntimeError as error:
            told = re.sub(r"^[A-Z_]+: |\s*\[[A-Z_]+\]$", "", str(error))  # Without the library's status code.
            places = told.split("ERROR: <input>:")[1:2]
            detail = f", at {clip(places[0].rstrip(), 1000)}" if places else f": {told}"
            raise UsageError(f"{label} is not valid CEL{detail}") from None
        if self._program.return_type() not in (cel.Type.BOOL, cel.Type.DYN):
            raise UsageError(f"{label} must be true or false, and `{source}` is neither. Make it a comparison.")

    def bind(self, facts: dict[str, Any], now: float) -> Any:
        return self._env.Activation({**without_nuls(facts), "now": datetime.fromtimestamp(now, UTC)})

    def test(self, bound: Any) -> bool | str:
        """Whether it holds, or else why it could not be evaluated."""
        try:
            value = self._program.eval(bound).value()
        except (RuntimeError, ValueError, TypeError) as error:
            value = error
        return value if isinstance(value, bool) else clip(str(value), 300)  # The library returns errors as strings.


class Policy:
    def __init__(self, rules: list[Rule]) -> None:
        self._rules: list[tuple[Rule, Condition]] = []
        for number, rule in enumerate(rules, 1):
            label = f"Policy rule {number} ({rule.name!r})"
            if any(rule.name == other.name for other, _ in self._rules):
                raise UsageError(f"{label} has the name of an earlier one. Approvals go by name, so rename it.")
            self._rules.append((rule, Condition(rule.when, label, about_calls=True)))

    @functools.cached_property
    def aware(self) -> set[str]:
        """The rules that were written with outside text in mind. Only they can let through what provenance holds."""
        return {
            rule.name for rule, _ in self._rules if any(conditions.uses(rule.when, v) for v in ("untrusted", "origins"))
        }

    def needs_calls(self, facts: dict[str, Any], now: float) -> bool:
        """Whether it cannot decide from these facts, which lack the counts."""
        bound = self._rules[0][1].bind(facts, now)
        for rule, condition in self._rules:
            if (value := condition.test(bound)) is not False:
                return value is not True and conditions.uses(rule.when, "calls")
        return False

    def judge(self, facts: dict[str, Any], now: float) -> tuple[str, Verdict] | None:
        """The deciding rule's name and verdict. A rule that cannot be evaluated denies."""
        bound = self._rules[0][1].bind(facts, now)
        is_erased = has_erased(facts["vars"])
        for rule, condition in self._rules:
            if is_erased and (source := conditions.without_erased(rule.when, facts["vars"])) != rule.when:
                condition = Condition(source, f"The rule {rule.name!r}", about_calls=True)
            value = condition.test(bound)
            if isinstance(value, str) and is_erased and ERASED in value:
                return rule.name, Verdict.deny(f"The rule {rule.name!r} needs a var that has been erased.")
            if value is True:
                return rule.name, Verdict(rule.then, rule.why or f"The rule {rule.name!r} applies.")
            if value is not False:
                return rule.name, Verdict.deny(f"The rule {rule.name!r} could not be evaluated: {value}")
        return None


def without_nuls(facts: dict[str, Any]) -> dict[str, Any]:
    """The library cuts a string at its first NUL, which would hide the rest from a rule. Rules see U+FFFD."""
    raw = encode(facts)
    if b"\\u0000" not in raw:
        return facts
    # Escaped backslashes go first, so that the text `\\u0000` is not taken for the character.
    whole: dict[str, Any] = decode(raw.replace(b"\\\\", b"\\u005c").replace(b"\\u0000", b"\\ufffd"))
    return whole
