"""A name in a rule is only a string, and one that is misspelled switches the rule off without a word."""

from collections.abc import Iterable, Iterator

from logos.events.errors import UsageError
from logos.events.spec import Rule, ToolSpec
from logos.kernel import conditions
from logos.kernel.policy import Condition


def unknown_names(rules: list[Rule], tools: list[ToolSpec], more: Iterable[str] = ()) -> Iterator[str]:
    """What the rules name and the agent lacks. A near miss is refused. Any other may be meant for another agent."""
    known = {*(tool.name for tool in tools), *more}
    parameters = {name for tool in tools for name in tool.schema.get("properties", ())}
    is_open = any(not tool.schema.get("properties") and tool.schema.get("additionalProperties") for tool in tools)
    for rule in rules:
        named = set(conditions.tool_names(rule.when))
        uses = [("tool", name, known) for name in sorted(named - known)]
        if named <= known and not is_open:
            uses += [("argument", name, parameters) for name in sorted({*conditions.fields(rule.when, "args")})]
        for what, name, choices in (use for use in uses if use[1] not in use[2]):
            problem = f"The rule {rule.name!r} names the {what} {name!r}, which the agent does not have."
            if meant := near_miss(name, choices):
                raise UsageError(f"{problem} Did you mean {meant!r}?")
            yield f"{problem} That part of it never applies."
        for test in conditions.tool_tests(rule.when):
            condition = Condition(test, "The rule", about_calls=True)
            if not any(condition.test(condition.bind({"tool": name}, 0.0)) is True for name in known):
                yield f"In the rule {rule.name!r}, `{test}` is true of none of the agent's tools."


def near_miss(name: str, choices: Iterable[str]) -> str:
    import difflib

    def plain(text: str) -> str:
        return "".join(filter(str.isalnum, text.lower()))

    def closeness(choice: str) -> float:
        ours, theirs = plain(name), plain(choice)
        slips = sum(a != b for a, b in zip(ours, theirs, strict=False)) if len(ours) == len(theirs) else len(ours)
        is_slip = len(ours) > 2 and (slips <= 1 or (slips == 2 and sorted(ours) == sorted(theirs)))
        return max(difflib.SequenceMatcher(None, ours, theirs).ratio(), 0.8 * is_slip)

    best = max(sorted(choices), key=closeness, default="")
    return best if best and closeness(best) >= 0.8 else ""
