import asyncio
import contextlib
import ipaddress
import os
import secrets
import socket
import tempfile
from collections.abc import Iterator
from typing import Annotated, Final

from cyclopts import Parameter, validators

from logos import extras
from logos.cli.options import ACTING, Acting, AgentFiles, Choice, Common, Models, Tools, person
from logos.cli.screen import Screen, output, styled
from logos.cli.text import write_json
from logos.config import loading
from logos.events.credentials import TOKENS, tokens_in
from logos.events.errors import UsageError

GRACE_SECONDS: Final = 2


async def serve(
    *,
    port: Annotated[int, Parameter(metavar="PORT", validator=validators.Number(gte=0, lte=65535))] = 8765,
    host: Annotated[str, Parameter(metavar="ADDRESS")] = "127.0.0.1",
    allow_host: Annotated[tuple[str, ...], Parameter(metavar="NAME")] = (),
    allow_origin: Annotated[tuple[str, ...], Parameter(metavar="URL")] = (),
    config: AgentFiles = (),
    model: Models = (),
    tools: Tools = (),
    common: Acting = ACTING,
) -> None:
    """
    Args:
        port: By default 8765. With 0, any that is free.
        host: The address to listen on. By default 127.0.0.1, which only this machine reaches.
        allow_host: A name under which the server is reached, as through a proxy. Repeat it for more.
        allow_origin: Another site whose pages may call the API. Repeat it for more.
    """
    extras.require("server", "`logos serve`")
    import uvicorn

    from logos.server import access, streams
    from logos.server.app import http_app

    class Server(uvicorn.Server):
        @contextlib.contextmanager
        def capture_signals(self) -> Iterator[None]:
            yield  # The command line has its own handlers.

    tokens = tokens_in(os.environ.pop(TOKENS, ""))
    if tokens:
        access.people(tokens)  # Before a log is made.
    origins = [access.origin(origin) for origin in allow_origin]
    paths = [path for file in config for path in loading.each_agent(file)]
    agents = [Choice(config=path, model=model, tools=tools).agent() for path in paths or (None,)]
    with listen(host, port) as listener:
        async with common.runtime(agents, create=True) as rt:
            secret = None if tokens else own_secret(str(rt.folder))
            app = http_app(
                rt, tokens=tokens or [f"{person()}:admin:{secret}"], hosts=[host, *allow_host], origins=origins
            )
            options = uvicorn.Config(
                app, lifespan="off", log_level="error", server_header=False, timeout_graceful_shutdown=GRACE_SECONDS
            )
            server = Server(options)
            serving = asyncio.create_task(server.serve([listener]))
            announce(common, listener, secret, [agent.name for agent in agents])
            with contextlib.suppress(asyncio.CancelledError):  # A signal is how a server is meant to end.
                await asyncio.shield(serving)
            server.should_exit = True
            streams.end_all()
            await serving
    Screen().print(styled("Stopped. Unfinished sessions carry on when it is started again."))


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise UsageError(f"Cannot listen on {host}, port {port}: {cause}. Choose another --port or --host.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def own_secret(folder: str) -> str:
    """Kept beside the log, so that open pages and streams come back after a restart."""
    from logos.server import access

    path = os.path.join(folder, "token")
    with contextlib.suppress(FileNotFoundError), open(path, encoding="utf-8-sig", errors="replace") as file:
        if access.SECRET.fullmatch(secret := file.read(1000).strip()):
            return secret
    os.makedirs(folder, 0o700, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as draft:  # Only its owner can read it.
        draft.write(secret := secrets.token_hex(20))
    os.replace(draft.name, path)
    return secret


def announce(common: Common, listener: socket.socket, secret: str | None, agents: list[str]) -> None:
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    shown = "localhost" if address.is_unspecified else f"[{host}]" if address.version == 6 else host
    url = f"http://{shown}:{port}/"
    if not address.is_loopback:
        warning = "Other machines can reach this server, and it does not encrypt. Put it behind a proxy with TLS."
        Screen().print(styled((warning, "yellow")))
    if common.json:
        write_json({"url": url, "token": secret, "agents": agents})
    else:
        Screen().print(styled(f"Serving {', '.join(agents)}. Ctrl-C stops it. The console is at"))
        output(styled((f"{url}#token={secret}" if secret else url, "bold")))
