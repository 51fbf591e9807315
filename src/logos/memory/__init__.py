"""The `context` plugin, which every agent has. Its process starts when something is first paged out or remembered.

The core knows what it offers without asking: see `PAGER` among the kernel's built-in tools.
"""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from logos.memory import pager, reminders
from logos.memory.library import Library
from logos.tools import Call, Function, Port, Tool


async def plugin(port: Port) -> AsyncIterator[list[Function]]:
    async def recall(args: dict[str, Any], call: Call) -> Any:
        return await pager.recall(library, args, call)

    async def choose(args: dict[str, Any], call: Call) -> Any:
        return await pager.choose(library, args, call)

    async def remind(args: dict[str, Any], call: Call) -> Any:
        return await reminders.remind(library, args, call)

    with contextlib.closing(Library(port.cache)) as library:
        yield [Tool(function, schema={"type": "object"}, effect="read") for function in (recall, choose, remind)]
