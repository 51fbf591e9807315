"""An extension for mkdocstrings. `Runtime` and `Agent` make their methods from functions, which it cannot see."""

import inspect

import griffe

import logos


class Methods(griffe.Extension):
    def on_package(self, *, pkg, **_):
        for owner in logos.Runtime, logos.Agent:
            for name, method in vars(owner).items():
                if hasattr(method, "__signature__"):
                    source = inspect.unwrap(method)
                    written = pkg.modules_collection[f"{source.__module__}.{source.__qualname__}"]
                    made = griffe.Function(name, lineno=written.lineno, docstring=written.docstring)
                    made.parameters = griffe.Parameters(*parameters(method, written))
                    if inspect.iscoroutinefunction(method):
                        made.returns, made.labels = written.returns, {"async"}
                    else:
                        made.returns = "Result"
                    pkg.modules_collection[f"{owner.__module__}.{owner.__name__}"].set_member(name, made)


def parameters(method, written):
    for name, one in inspect.signature(method).parameters.items():
        if name in written.parameters:
            yield written.parameters[name]
        else:
            default = None if one.default is one.empty else repr(one.default)
            yield griffe.Parameter(name, kind=griffe.ParameterKind[one.kind.name.lower()], default=default)
