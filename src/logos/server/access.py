"""Who may ask: tokens and their roles, and the guard that every request passes before its body is read."""

import asyncio
import contextlib
import hashlib
import inspect
import ipaddress
import re
from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import Final, cast
from urllib.parse import unquote, urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from logos.api import pairs
from logos.events.credentials import split_token
from logos.events.errors import UsageError, suggest
from logos.events.values import clean, encode
from logos.server.person import ROLES, Person, Role

SECRET: Final = re.compile(r"[\w.~+/=-]{16,}", re.ASCII)
OPEN: Final = re.compile(r"/|/healthz|/readyz|/console/[a-z]+\.[a-z]+")
MAX_BODY_BYTES: Final = 16 * 2**20
TOO_LARGE: Final = f"The body is larger than {MAX_BODY_BYTES >> 20} MB. Put it in a file, for a tool or `logos import`."
POLICY: Final = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
HEADERS: Final = {
    "content-security-policy": POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cross-origin-opener-policy": "same-origin",
    "cache-control": "no-store",
}


Authenticate = Callable[[Request], Awaitable[Person | None] | Person | None]


def digest(secret: str) -> bytes:
    """Tokens are looked up by this, so the time that a look-up takes says nothing about a secret."""
    return hashlib.sha256(secret.encode()).digest()


def people(tokens: Iterable[str]) -> dict[bytes, Person]:
    """Errors name a token by its place: any part of a malformed one may be the secret."""
    found: dict[bytes, Person] = {}
    for place, token in enumerate([tokens] if isinstance(tokens, str) else tokens, 1):
        name, role, secret, scope = split_token(token)
        if not name or not name.isprintable():
            raise UsageError(f"Token {place} is not NAME:ROLE:SECRET, as in ana:approver:$(openssl rand -hex 16).")
        if role not in ROLES:
            raise UsageError(f"Token {place} has no such role. {suggest(role, ROLES)}")
        if not SECRET.fullmatch(secret):
            raise UsageError(f"Token {place} needs a secret of 16 or more letters or digits: `openssl rand -hex 16`.")
        if digest(secret) in found:
            raise UsageError(f"Token {place} has the secret of an earlier one. Give each person their own.")
        vars = {} if scope is None else pairs(scope.split("&"), f"After its ?, token {place}")
        found[digest(secret)] = Person(name, cast(Role, role), vars)
    return found


def origin(text: str) -> str:
    """An origin as a browser sends it."""
    if not (match := re.fullmatch(r"(https?://[\w.:\[\]-]+)/?", text.lower(), re.ASCII)):
        raise UsageError(f"{text!r} is not an origin. Give a scheme and a host, as in https://app.example.com.")
    return match[1].removesuffix(":443" if match[1].startswith("https") else ":80")


def hostname(text: str) -> str:
    with contextlib.suppress(ValueError):
        return urlsplit(text if "://" in text else f"//{text}").hostname or ""
    return ""


def is_address(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return bool(ipaddress.ip_address(host))
    return False


def refusal(status: int, why: str, headers: dict[str, str] | None = None) -> Response:
    return Response(encode({"error": clean(why)}), status, headers, "application/json")


class Guard:
    """Whatever is not in OPEN needs a token, so a new route is closed from the start."""

    def __init__(
        self,
        app: ASGIApp,
        people: dict[bytes, Person],
        authenticate: Authenticate | None,
        hosts: Collection[str],
        origins: Collection[str],
    ) -> None:
        self._app, self._people, self._authenticate, self._origins = app, people, authenticate, origins
        self._hosts = {"localhost", *map(hostname, hosts)} - {""}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        scope = {**scope, "path": escaped_path(scope)}
        return await (await self._refuse(scope) or self._app)(scope, receive, send_with_headers)

    async def _login(self, scope: Scope) -> Person | None:
        if not (authenticate := self._authenticate):
            return None
        found = await asyncio.to_thread(authenticate, Request(scope))  # A plain one may wait for a database.
        person = await found if inspect.isawaitable(found) else found
        if not isinstance(person, Person | None):
            raise UsageError(f"authenticate= has to return a Person or None, and not a {type(person).__name__}.")
        return person

    async def _refuse(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host, sender = headers.get("host", "").lower(), headers.get("origin")
        # Another site can point its own name at this machine, but it cannot make a browser send an address.
        if (name := hostname(host)) not in self._hosts and not is_address(name):
            return refusal(403, f"This server does not answer to {name[:100]!r}. Add it with --allow-host or hosts=.")
        if sender is not None and sender not in (f"http://{host}", f"https://{host}", *self._origins):
            return refusal(403, f"Pages of {sender[:100]!r} may not call. Add it with --allow-origin or origins=.")
        if OPEN.fullmatch(scope["path"].removeprefix(scope.get("root_path", ""))):
            return None
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        person = self._people.get(digest(secret.strip())) if scheme.lower() == "bearer" else None
        try:
            person = person or await self._login(scope)
        except HTTPException as error:
            return refusal(error.status_code, str(error.detail), dict(error.headers or {}))
        if person is None:
            why = "This needs a valid token, in the header `Authorization: Bearer TOKEN`."
            return refusal(401, "Sign in first." if self._authenticate else why, {"www-authenticate": "Bearer"})
        if (length := headers.get("content-length", "")).isdecimal() and int(length[:20]) > MAX_BODY_BYTES:
            return refusal(413, TOO_LARGE)
        scope["logos.person"] = person
        return None


def escaped_path(scope: Scope) -> str:
    """The path, with a slash inside a name still escaped. Servers decode it, and routing would then split the name."""
    raw: str = (scope.get("raw_path") or b"").decode("latin-1").partition("?")[0]
    parts = map(unquote, raw.split("/")) if unquote(raw) == scope["path"] else scope["path"].split("/")
    return "/".join(part.replace("%", "%25").replace("/", "%2F") for part in parts)
