from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from cyclopts import App, Parameter

from logos.api import pairs
from logos.cli.app import version
from logos.cli.options import ACTING, COMMON, Acting, By, Common, Words, person
from logos.cli.screen import Piece, Screen, output, styled, table
from logos.cli.text import write_json
from logos.events.paging import Memory
from logos.events.values import as_text

Scope = Annotated[
    tuple[str, ...], Parameter(metavar="KEY=TEXT", help="Or KEY:=JSON. Whose memory it is, as `run` was told.")
]
Id = Annotated[str, Parameter(help="The memory's id, such as m7.")]

memory = App(name="memory", version=version)


@memory.default
@memory.command
async def ls(*, var: Scope = (), history: bool = False, common: Common = COMMON) -> None:
    """List the memories that belong to some vars, or all of them.

    Args:
        history: Add those that have been replaced.
    """
    async with common.runtime_if_any() as rt:
        scopes = [pairs(var, "--var")] if var else await rt.memory.scopes()
        found = [(vars, one) for vars in scopes for one in await rt.memory.all(vars, history=history)]
    if common.json:
        write_json([described(*pair) for pair in found])
    elif found:
        table(("ID", "SCOPE", "KIND", "LEARNED", "SOURCE", "TEXT"), [row(*pair) for pair in found], cut=False)
    else:
        Screen().print(styled("Nothing is remembered. An agent remembers once it has `memory` under `[context]`."))


@memory.command
async def add(
    text: Words,
    /,
    *,
    kind: Annotated[Literal["fact", "preference"] | None, Parameter(metavar="KIND")] = None,
    var: Scope = (),
    common: Acting = ACTING,
) -> None:
    """Add a memory, in the user's own voice: "I live in Oslo."

    Args:
        text: What to remember.
        kind: By default, it is judged from the text.
    """
    vars = pairs(var, "--var")
    async with common.runtime(create=True) as rt:
        tell(common, "Kept", vars, await rt.memory.add(text, vars, kind=kind))


@memory.command
async def correct(id: Id, text: Words, /, *, var: Scope = (), common: Acting = ACTING) -> None:
    """Replace a memory, keeping the old one as history.

    Args:
        text: What is true now.
    """
    vars = pairs(var, "--var")
    async with common.runtime() as rt:
        tell(common, f"Replaced {id} with", vars, await rt.memory.correct(id, text, vars))


@memory.command
async def forget(id: Id, /, *, var: Scope = (), by: By = None, common: Acting = ACTING) -> None:
    """Erase a memory for good, with its copies in the sessions that were reminded of it."""
    vars = pairs(var, "--var")
    async with common.runtime() as rt:
        tell(common, "Forgot", vars, await rt.memory.forget(id, vars, by=person(by)))


def described(vars: dict[str, Any], one: Memory) -> dict[str, Any]:
    return {**msgspec.structs.asdict(one), "vars": vars}


def tell(common: Common, verb: str, vars: dict[str, Any], one: Memory) -> None:
    if common.json:
        write_json(described(vars, one))
    else:
        output(styled(f"{verb} ", (one.id, "bold"), f": {one.text}"))


def row(vars: dict[str, Any], one: Memory) -> list[Piece]:
    flags = (f"{key}{'=' if isinstance(value, str) else ':='}{as_text(value)}" for key, value in vars.items())
    return [
        (one.id, "bold"),
        " ".join(flags) or "-",
        one.kind,
        f"{datetime.fromtimestamp(one.time):%Y-%m-%d}",
        f"{one.session} @{one.seq}" if one.session else "added",
        (f"{one.text} (replaced by {one.replaced_by})", "dim") if one.replaced_by else one.text,
    ]
