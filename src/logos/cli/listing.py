"""What the commands that list share: which sessions, and which page."""

from dataclasses import dataclass
from typing import Annotated, Any, Final

from cyclopts import Group, Parameter, validators

from logos.api import Page, pairs
from logos.cli.screen import Screen, styled


@Parameter(name="*", group=Group("Which ones", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class Which:
    name: Annotated[str | None, Parameter(metavar="TEXT", help="Only sessions with this in their name.")] = None
    agent: Annotated[str | None, Parameter(metavar="NAME", help="Only this agent's sessions.")] = None
    var: Annotated[
        tuple[str, ...], Parameter(metavar="KEY=TEXT", help="Or KEY:=JSON. Only sessions with it. Repeat it for more.")
    ] = ()
    offset: Annotated[
        int, Parameter(metavar="N", validator=validators.Number(gte=0, lt=2**31), help="How many to skip.")
    ] = 0

    @property
    def options(self) -> dict[str, Any]:
        return {"name": self.name, "agent": self.agent, "vars": pairs(self.var, "--var"), "offset": self.offset}

    def tell_rest(self, page: Page[Any], also: str = "") -> None:
        if page.next:
            shown = f"These are {self.offset + 1:,} to {page.next:,} of {page.total:,}."
            Screen().print(styled((f"{shown} For the next, add --offset {page.next}.{also}", "dim")))
        elif page.total and not page:
            Screen().print(styled(f"There are only {page.total:,}, so --offset {self.offset} skips them all."))


ALL: Final = Which()
