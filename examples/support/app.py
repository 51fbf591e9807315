"""A support application with its own login. Logos's console and API are mounted under /logos, behind that login."""

import contextlib
import secrets
from collections.abc import AsyncIterator
from typing import Annotated

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.security import HTTPBasic, HTTPBasicCredentials
from team import create_tables, desk

from logos import File, Person, Runtime, UsageError, http_app

STAFF = {  # Yours would be in a database, with hashed passwords.
    "ana": ("anvil", Person("ana", "admin", {"tenant": "acme"})),
    "gus": ("gadget", Person("gus", "admin", {"tenant": "globex"})),
}
signed_in: dict[str, Person] = {}
runtime = Runtime(agents=[desk])


def authenticate(request: Request) -> Person:
    if not (person := signed_in.get(request.cookies.get("login", ""))):
        raise HTTPException(401, "Sign in at /login.")
    return person


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    create_tables()
    async with runtime:
        yield


app = FastAPI(lifespan=lifespan, docs_url=None, redoc_url=None)
app.mount("/logos", http_app(runtime, authenticate=authenticate))


@app.get("/login")
def login(given: Annotated[HTTPBasicCredentials, Depends(HTTPBasic())]) -> Response:
    password, person = STAFF.get(given.username, ("", None))
    if not (person and secrets.compare_digest(password.encode(), given.password.encode())):
        raise HTTPException(401, "Wrong name or password.", {"WWW-Authenticate": "Basic"})
    signed_in[cookie := secrets.token_urlsafe()] = person
    response = RedirectResponse("/logos/")
    response.set_cookie("login", cookie, httponly=True, samesite="strict")
    return response


@app.post("/tickets")
async def open_ticket(text: str, request: Request, who: Annotated[Person, Depends(authenticate)]) -> dict[str, object]:
    """The body, if there is one, is an invoice."""
    try:
        files = [File.load(body, "invoice.pdf")] if (body := await request.body()) else []
        result = await runtime.run(desk, [text, *files], vars=who.vars)
    except UsageError as error:
        raise HTTPException(400, str(error)) from None
    return {"ticket": result.session, "status": result.status, "answer": result.output}


if __name__ == "__main__":
    uvicorn.run(app)
