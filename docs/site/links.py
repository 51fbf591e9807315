"""A hook for MkDocs. Pages are written to be read in the repository too, so they link to files outside docs/.

Each such file becomes a page of the site, under repository/.
"""

import os
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

DOCS = Path(__file__).resolve().parents[1]
LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+(?=(?:#[^)\s]+)?\))")
MARKED_FENCE = re.compile(r"^( *```\w+) \w+$", re.MULTILINE)  # The mark, as in `python fragment`, is for the tests.

origins = {}  # The file that each page was made from.


def uri_of(path):
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return f"repository/{path.relative_to(DOCS.parent).as_posix().removesuffix('.md')}.md"


def on_files(files, config):
    origins.clear()
    pending = [*DOCS.glob("*.md"), DOCS.parent / "CHANGELOG.md"]
    while pending:
        path = pending.pop()
        if (uri := uri_of(path)) in origins:
            continue
        origins[uri], text = path, path.read_text()
        if path.suffix == ".md":
            targets = ((path.parent / link).resolve() for link in LINK.findall(text))
            pending += [target for target in targets if target.is_file() and not target.is_relative_to(DOCS)]
        else:
            title = path.relative_to(DOCS.parent)
            text = f"---\nsearch: {{exclude: true}}\n---\n# {title}\n\n`````text\n{text}`````\n"
        if not path.is_relative_to(DOCS):
            files.append(File.generated(config, uri, content=text, inclusion=InclusionLevel.NOT_IN_NAV))


def on_page_markdown(markdown, page, **_):
    origin = origins[page.file.src_uri]

    def moved(link):
        target = (origin.parent / link[0]).resolve()
        return os.path.relpath(uri_of(target), Path(page.file.src_uri).parent) if target.is_file() else link[0]

    return MARKED_FENCE.sub(r"\1", LINK.sub(moved, markdown)) if origin.suffix == ".md" else markdown
