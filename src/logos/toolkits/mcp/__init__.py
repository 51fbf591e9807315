"""The bridge that offers one MCP server's tools as a plugin."""

import contextlib
import functools
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from logos import extras
from logos.events.errors import UsageError
from logos.events.spec import TOOL_SECONDS
from logos.events.unset import only_in_dotenv
from logos.events.values import clip
from logos.toolkits.foreign import START_SECONDS, scripts
from logos.toolkits.sandbox import Sandbox
from logos.tools import Port, Tool
from logos.tools.options import flag, positive, texts
from logos.tools.secrets import Secrets, Substitution

INSTRUCTIONS_CHARS = 16_000  # They are in every request, and are never paged out.
HEADER = "header:"  # In `port.env`, before a header's name: a recipe is logged, and so holds no values.


async def plugin(
    port: Port,
    name: str,
    command: str | None = None,
    args: Sequence[str] = (),
    url: str | None = None,
    headers: Sequence[str] = (),
    cwd: str | None = None,
    tools: Mapping[str, Any] | None = None,
    prefix: str = "",
    timeout: float = TOOL_SECONDS,
    start_timeout: float = START_SECONDS,
    on_error: str = "unknown",
    instructions: bool = True,
    only: Sequence[str] | None = None,
    hide: Sequence[str] = (),
    variables: Sequence[str] = (),
    sandbox: bool | None = None,
    network: bool = True,
    writable: Sequence[str] = (),
    readable: Sequence[str] = (),
) -> AsyncIterator[list[Tool[..., Any]]]:
    """`timeout` is for each call, and `start_timeout` for the handshake and the list of tools.

    For each of `variables`, `${NAME}` in the command, its folder or the address stands for a value in `port.env`.
    """
    title = f"The MCP server {name!r}"
    extras.require("mcp", title)
    from logos.toolkits.mcp.catalog import Catalog, Selection
    from logos.toolkits.mcp.connection import Server
    from logos.toolkits.mcp.listing import Listing
    from logos.toolkits.mcp.transports import http, stdio

    positive(timeout=timeout, start_timeout=start_timeout)
    if not isinstance(tools, Mapping | None):
        raise UsageError(f"{title} needs a table as `tools`, as in {{git_commit = {{approval = true}}}}.")
    flag(instructions=instructions)
    for variable in set(variables) - port.env.keys():
        raise UsageError(f"{title} needs the environment variable {variable}. {only_in_dotenv(variable) or 'Set it.'}")
    values = {f"${{{variable}}}": port.env[variable] for variable in variables}
    fill = Substitution(values) if values else str
    box = None
    if command and not (url or headers):
        words = texts("command", command) + texts("args", args)
        port.declare(files=scripts(words, os.path.join(port.folder, cwd or "")))  # As written, since these are logged.
        env = {key: value for key, value in port.env.items() if not key.startswith(HEADER)}
        folder = os.path.join(port.folder, fill(cwd or ""))
        box = Sandbox(port, folder, sandbox, network, writable, readable).required()
        transport = functools.partial(stdio, title, list(map(fill, words)), env, folder, box)
    elif url and (sandbox or not network or writable or readable):
        raise UsageError(f"{title} runs elsewhere, so it cannot have a sandbox. Remove those settings.")
    elif url and not (command or args or cwd):
        transport = functools.partial(http, title, fill(url), {key: port.env.get(HEADER + key) for key in headers})
    else:
        raise UsageError(f"{title} needs either `command` (with `args`, `cwd`) or `url` (with `headers`).")

    def adopt(listing: Listing) -> list[Tool[..., Any]]:
        said = clip(listing.instructions, INSTRUCTIONS_CHARS) if instructions else ""
        port.declare(skipped=catalog.skipped(listing), instructions=said)
        return catalog.tools(listing)

    secrets = Secrets({variable: port.env[variable] for variable in variables if len(port.env[variable]) > 3})
    server = Server(title, transport, start_timeout, lambda listing: port.offer(adopt(listing)), port.die, secrets, box)
    selection = Selection(["*"] if only is None else texts("only", only), texts("hide", hide))
    catalog = Catalog(server, tools or {}, selection, prefix, timeout, on_error)
    async with contextlib.aclosing(server):
        listing = await server.start()
        catalog.verify(listing)
        yield adopt(listing)
