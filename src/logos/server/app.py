"""The app: its routes behind the guard, and errors as JSON."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.middleware.cors import CORSMiddleware

from logos.api import Runtime
from logos.events.errors import Conflict, Forbidden, LogosError, UsageError
from logos.events.values import TOO_DEEP
from logos.server import access
from logos.server.access import MAX_BODY_BYTES, TOO_LARGE, Guard, refusal
from logos.server.routes import (
    agents,
    agui,
    console,
    context,
    evals,
    forks,
    graph,
    health,
    history,
    metrics,
    sessions,
    waits,
)
from logos.server.routing import SCHEMAS


class App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        document["components"]["schemas"] |= SCHEMAS
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}]
        return document


def http_app(
    runtime: Runtime,
    *,
    tokens: Iterable[str] = (),
    authenticate: access.Authenticate | None = None,
    hosts: Iterable[str] = (),
    origins: Iterable[str] = (),
) -> FastAPI:
    """The HTTP API and the console of a runtime, as an app to mount in your own. You open and close the runtime.

    Each token is `NAME:ROLE:SECRET`, where the role is reader, approver or admin. With `?tenant=acme` after it, it
    reaches only the sessions with those vars. `authenticate(request)` is your own login: it returns a `Person` or None.
    `hosts` are the names under which the server is reached, beside localhost and addresses. `origins` are other sites
    whose pages may call it.
    """
    if isinstance(hosts, str) or isinstance(origins, str):
        raise UsageError("hosts= and origins= each take a list.")
    people, origins = access.people(tokens), [access.origin(origin) for origin in origins]
    if not (people or authenticate):
        raise UsageError("The server always needs a token, as NAME:ROLE:SECRET, or else authenticate=.")
    app = App(
        title="Logos",
        version=agents.VERSION,
        docs_url=None,  # These two pages would load scripts from elsewhere.
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers=dict.fromkeys((HTTPException, RequestValidationError, LogosError), explain),
    )
    app.state.runtime, app.state.streams, app.state.metrics = runtime, Counter[str](), metrics.Metrics()
    runtime.on_commit(app.state.metrics.committed)
    for module in (sessions, waits, forks, graph, context, history, evals, agui, agents, metrics, health, console):
        app.include_router(module.router)
    app.add_middleware(RequestBodyLimitMiddleware, MAX_BODY_BYTES)  # For a body that does not say its length.
    app.add_middleware(Guard, people, authenticate, list(hosts), origins)
    if origins:  # Outside the guard, because a browser asks leave without its token.
        app.add_middleware(CORSMiddleware, allow_origins=origins, allow_methods=["GET", "POST"], allow_headers=["*"])
    return app


async def explain(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        problems = [f"{'.'.join(map(str, found['loc'])):.100}: {found['msg']}" for found in error.errors()[:5]]
        is_json = "json" in request.headers.get("content-type", "") or not isinstance(error.body, bytes)
        hint = "/openapi.json describes each request." if is_json else "Send `Content-Type: application/json`."
        return refusal(400, f"{'; '.join(problems)}. {hint}")
    if isinstance(error, HTTPException):
        why = TOO_LARGE if error.status_code == 413 else error.detail
        why = f"The body is {TOO_DEEP}." if isinstance(error.__cause__, RecursionError) else why
        return refusal(error.status_code, why, dict(error.headers or {}))
    if isinstance(error, Conflict | Forbidden):
        return refusal(409 if isinstance(error, Conflict) else 403, str(error))
    return refusal(400 if isinstance(error, UsageError) else 503, str(error))
