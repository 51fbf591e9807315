"""Reading the text of a CEL condition, for what its library does not tell: the names and the vars that it uses."""

import re
from collections.abc import Iterator
from typing import Any, Final

from logos.events.event import ERASED, has_erased

STRING: Final = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
STEP: Final = rf"\s*\.\s*\w+\b(?!\s*\()|\s*\[\s*{STRING}\s*\]"
PATH: Final = rf"(?<![\w.])vars\b(?:{STEP})*"
SKIPPED: Final = r"""//[^\n]*|(?<!\w)[rR](?:'[^']*'|"[^"]*")|'''.*?'''|\"\"\".*?\"\"\""""
USE: Final = (
    rf"(?s){SKIPPED}|\bhas\s*\(\s*(?P<has>{PATH})\s*\)|(?P<key>{STRING})\s+in\s+(?P<within>{PATH})"
    rf"|{STRING}|(?P<value>{PATH})"
)
UNKNOWABLE: Final = f"dyn({{}})['{ERASED}']"  # An error, which `false &&` and `true ||` still absorb.


def steps(path: str) -> list[str]:
    return [step.strip().lstrip(".").strip("[] \t\n").strip("'\"") for step in re.findall(STEP, path)]


def without_erased(source: str, vars: dict[str, Any]) -> str:
    """The condition with an error in place of each use of a var that has been erased."""

    def replace(use: re.Match[str]) -> str:
        if not (path := use["has"] or use["within"] or use["value"]):
            return use[0]
        value: Any = vars
        for step in steps(path) + ([use["key"][1:-1]] if use["key"] else []):
            if not isinstance(value, dict):  # Such as a list that is searched.
                return UNKNOWABLE if has_erased(value) else use[0]
            if step not in value:
                return UNKNOWABLE if has_erased(list(value)) else use[0]
            value = value[step]
        return UNKNOWABLE if use["value"] and has_erased(value) else use[0]

    return re.sub(USE, replace, source)


def fields(source: str, variable: str) -> Iterator[str]:
    """The keys that are looked up in a map, such as `calls` or `args`."""
    name = rf"(?<![\w.]){variable}\b"
    for use in re.finditer(rf"({STRING})\s+in\s+{name}(?!\s*[.\[])|{STRING}|{name}({STEP})", source):
        yield from [use[1][1:-1]] if use[1] else steps(use[2] or "")


def tool_names(source: str) -> Iterator[str]:
    """The tools that a rule names: by comparing with `tool`, or by counting their calls."""
    tool = r"(?<![\w.])tool\b"
    compared = rf"{tool}\s*[=!]=\s*({STRING})(?!\s*[+.])|({STRING})\s*[=!]=\s*{tool}(?!\s*[+.])"
    for use in re.finditer(rf"{compared}|{tool}\s+in\s+\[((?:{STRING}|[\s,])*)\]|{STRING}", source):
        yield from (text[1:-1] for text in re.findall(STRING, use[1] or use[2] or use[3] or ""))
    yield from fields(source, "calls")


def tool_tests(source: str) -> Iterator[str]:
    """A rule's tests of part of a tool's name, each a condition by itself."""
    yield from re.findall(
        rf"(?<![\w.])tool\s*\.\s*(?:startsWith|endsWith|contains|matches)\s*\(\s*r?{STRING}\s*\)", source
    )


def uses(source: str, variable: str) -> bool:
    return variable in re.findall(rf"{STRING}|(?<![\w.])({variable})\b", source)
