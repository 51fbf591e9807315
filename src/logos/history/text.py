"""Values and figures as people read them, at the command line and in the console."""

import json
import time
from typing import Any


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def brief(value: Any, limit: int = 160) -> str:
    """The start of a value, on one line."""
    text = as_text(value)
    start = " ".join(text[: 4 * limit].split())
    return start[: limit - 1] + "…" if len(start) > limit or len(text) > 4 * limit else start


def arguments(args: Any, limit: int | None = None) -> str:
    """A call's arguments in brackets, each cut to `limit` characters."""

    def spell(value: Any) -> str:
        text = json.dumps(value, ensure_ascii=False)
        text = text[: limit - 1] + "…" if limit and len(text) > limit else text
        # Stricter than prose: not even a character of no width may hide in what is approved.
        return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)

    if not isinstance(args, dict):
        return f"({spell(args)})"
    return "(" + ", ".join(f"{k if k.isidentifier() else spell(k)}={spell(v)}" for k, v in args.items()) + ")"


def fields(data: dict[str, Any]) -> str:
    return as_text(data) if data else ""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 1 or not usd else f"${usd:.4f}" if usd >= 0.0001 else "<$0.0001"


def cost(usd: float, unpriced: int) -> str:
    """`unpriced` counts the steps whose cost is not known."""
    return dollars(usd) if not unpriced else f"at least {dollars(usd)}" if usd else "no price"


def spending(steps: int, tokens: int, usd: float, unpriced: int = 0) -> str:
    return " · ".join([count(steps, "step"), count(tokens, "token"), *([cost(usd, unpriced)] if usd else [])])


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{max(seconds, 0):.1f} s"


def moment(when: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(when))
