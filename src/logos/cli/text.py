"""Text for people. What models, tools and users wrote stays text: it can never steer a terminal."""

import json
import re
from typing import Any, Final

# Control characters but tab and newline, line separators, and the marks that reorder what follows them.
UNSAFE: Final = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Control characters are spelled out, never dropped: whoever approves a call must see that they are there."""
    return UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def write_json(value: Any) -> None:
    """One line on standard output. It is ASCII, so it is exact in any locale and harmless on any terminal."""
    import msgspec

    print(json.dumps(msgspec.to_builtins(value)), flush=True)
