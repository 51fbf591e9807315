"""An extension for mkdocstrings. It shows `**options: Unpack[Options]` as the keywords that `Options` declares."""

import griffe


class Keywords(griffe.Extension):
    def on_function(self, *, func, **_):
        # The options may be typed on the overloads alone.
        for signature in func, *reversed(func.overloads or ()):
            *_, last = None, *signature.parameters
            if last and str(last.annotation).startswith("Unpack["):
                options = func.modules_collection[last.annotation.slice.canonical_path]
                named = {one.name: one for one in (*[*func.parameters][:-1], *[*signature.parameters][:-1])}
                func.parameters = griffe.Parameters(*named.values(), *keywords(options))
                return


def keywords(options):
    for typed_dict in *reversed(options.mro()), options:
        for name, field in typed_dict.members.items():
            kind = griffe.ParameterKind.keyword_only
            yield griffe.Parameter(name, annotation=field.annotation, kind=kind, default="...")
