"""A scope is some vars with their values, such as one tenant's. It covers every session that has them."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from logos.events.values import canonical, whole_numbers


def covers(scope: Mapping[str, Any], vars: Mapping[str, Any]) -> bool:
    return scope.keys() <= vars.keys() and mark(scope) == mark({name: vars[name] for name in scope})


def mark(scope: Mapping[str, Any]) -> str:
    return "@" + sha256(canonical(whole_numbers(dict(scope)))).hexdigest()[:12] if scope else ""


def within(scope: Mapping[str, Any], name: str) -> str:
    """A name that no other scope can have taken."""
    return name.removesuffix(mark(scope)) + mark(scope)
