"""Who a request is from, and what they may do."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Final, Literal, get_args

from logos.events.errors import UsageError, suggest
from logos.events.scopes import mark
from logos.events.values import normalise

Role = Literal["reader", "approver", "admin"]
ROLES: Final = get_args(Role)  # Each may do all that those before it may.


@dataclasses.dataclass(frozen=True)
class Person:
    """Who a request is from. With `vars`, they reach only the sessions that have those."""

    name: str
    role: Role
    vars: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.role not in ROLES:
            raise UsageError(f"A person has no such role. {suggest(str(self.role), ROLES)}")
        if not (isinstance(self.name, str) and self.name and isinstance(self.vars, Mapping)):
            raise UsageError('A person has a name, a role and vars, as in Person("ana", "reader", {"tenant": "acme"}).')
        object.__setattr__(self, "vars", normalise(dict(self.vars)))

    @property
    def id(self) -> str:
        """Two tenants may each have an Ana."""
        return self.name + mark(self.vars)

    def may(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)

    @property
    def signature(self) -> dict[str, Any]:
        """How this person closes a wait. Only an admin may close one that is assigned to someone else."""
        return {"by": self.name, "override": self.may("admin")}
