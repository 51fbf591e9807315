"""Policy: rules in CEL over `tool`, `args`, `vars`, `now` and `calls`. The first that matches decides."""

from datetime import UTC, datetime
from typing import Any

from logos.events.errors import UsageError
from logos.events.messages import Verdict
from logos.events.spec import Rule
from logos.events.values import clip, decode, encode


class Policy:
    def __init__(self, rules: list[Rule]) -> None:
        from cel_expr_python import cel
        from cel_expr_python.ext import ext_strings

        kind = cel.Type
        anything = kind.Map(kind.STRING, kind.DYN)
        variables = {"tool": kind.STRING, "args": anything, "vars": anything, "now": kind.TIMESTAMP}
        variables["calls"] = kind.Map(kind.STRING, kind.INT)
        self._env = cel.NewEnv(variables=variables, extensions=[ext_strings.ExtStrings()])
        self._rules: list[tuple[Rule, Any]] = []
        for number, rule in enumerate(rules, 1):
            label = f"Policy rule {number} ({rule.name!r})"
            if any(rule.name == other.name for other, _ in self._rules):
                raise UsageError(f"{label} has the name of an earlier one. Approvals go by name, so rename it.")
            try:
                program = self._env.compile(rule.when)
            except RuntimeError as error:
                detail = str(error).split("ERROR: <input>:")[1:2] or [str(error)]
                place = detail[0].removesuffix("[INVALID_ARGUMENT]").rstrip()
                raise UsageError(f"{label} is not valid CEL, at {place}") from None
            if program.return_type() not in (kind.BOOL, kind.DYN):
                raise UsageError(f"{label} must be true or false, and `{rule.when}` is neither. Make it a comparison.")
            self._rules.append((rule, program))

    def judge(self, facts: dict[str, Any], now: float) -> tuple[str, Verdict] | None:
        """The deciding rule's name and verdict. A rule that cannot be evaluated denies."""
        activation = self._env.Activation({**without_nuls(facts), "now": datetime.fromtimestamp(now, UTC)})
        for rule, program in self._rules:
            try:
                value = program.eval(activation).value()
            except (RuntimeError, ValueError, TypeError) as error:
                value = error
            if value is True:
                return rule.name, Verdict(rule.then, rule.why or f"The rule {rule.name!r} applies.")
            if value is not False:  # The library returns errors as strings.
                problem = clip(str(value), 300)
                return rule.name, Verdict.deny(f"The rule {rule.name!r} could not be evaluated: {problem}")
        return None


def without_nuls(facts: dict[str, Any]) -> dict[str, Any]:
    """The library cuts a string at its first NUL, which would hide the rest from a rule. Rules see U+FFFD."""
    raw = encode(facts)
    if b"\\u0000" not in raw:
        return facts
    # Escaped backslashes go first, so that the text `\\u0000` is not taken for the character.
    whole: dict[str, Any] = decode(raw.replace(b"\\\\", b"\\u005c").replace(b"\\u0000", b"\\ufffd"))
    return whole
