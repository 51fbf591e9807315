"""Functions that only a script or a notebook has reach their host by value, so its top level never runs twice."""

import inspect
from collections.abc import Iterator
from typing import Any

from logos.events.errors import UsageError
from logos.sdk.call import Resource
from logos.sdk.functions import Function


def pickled(functions: list[Function]) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(functions))
    except UsageError:
        raise
    except Exception as error:
        owner, variable, kind = next(culprits(functions, "", set()), ("A function", "", "value"))
        what = f"the variable `{variable}`, a {kind}," if variable else "something"
        raise UsageError(
            f"{owner} uses {what} that cannot be sent to its process ({error}). "
            'Open it in a @resource, or pass isolation="inline".'
        ) from None


def culprits(values: list[Any], owner: str, seen: set[int]) -> Iterator[tuple[str, str, str]]:
    """The functions among these that refer to something unpicklable, each with that variable's name and type."""
    import cloudpickle

    for value in values:
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, Function):
            parts = getattr(value, "roles", {"": value.main}).values()
            yield from culprits([part.fn for part in parts], owner or value.name, seen)
        elif isinstance(value, Resource):
            yield from culprits([value.generator], owner, seen)
        elif inspect.ismethod(value):
            yield owner, "self", type(value.__self__).__name__
        elif inspect.isfunction(value):
            for name, used in variables(value).items():
                try:
                    cloudpickle.dumps(used)
                except Exception:
                    if isinstance(used, Function | Resource) or inspect.isfunction(used):
                        yield from culprits([used], owner, seen)
                    else:
                        yield owner, name, type(used).__name__


def variables(fn: Any) -> dict[str, Any]:
    names, codes = set(), [fn.__code__]
    while codes:  # Comprehensions and inner functions have code of their own.
        code = codes.pop()
        names |= set(code.co_names)
        codes += [constant for constant in code.co_consts if inspect.iscode(constant)]
    defaults = {name: parameter.default for name, parameter in inspect.signature(fn).parameters.items()}
    used = {name: fn.__globals__[name] for name in sorted(names) if name in fn.__globals__}
    return {**used, **defaults, **inspect.getclosurevars(fn).nonlocals}
