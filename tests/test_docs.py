"""The manual is true: each page's Python runs, its TOML loads, and its links lead somewhere."""

import os
import re
import textwrap

import pytest
from support import ROOT

import logos.testing
from logos.events.event import Type

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]
FENCE = re.compile(r"^( *)```(.*)\n((?s:.*?))^\1```$", re.MULTILINE)
LINK = re.compile(r"\]\((?!\w+:)([^)#\s]*)(?:#([^)\s]+))?\)")

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    """Each block with its first line's number. One that is marked `python fragment` is not of the language `python`."""
    text = page.read_text()
    for match in FENCE.finditer(text):
        if match[2].strip() == language:
            yield text.count("\n", 0, match.start(3)) + 1, textwrap.dedent(match[3])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@every_page
def test_a_pages_python_runs_and_its_toml_loads(page, scripts, tmp_path):
    script = ""
    for line, code in blocks(page, "python"):
        script += "\n" * (line - 1 - script.count("\n")) + code  # A traceback then has the page's line numbers.
    for line, table in blocks(page, "toml"):
        script += f"\n__import__('logos').Agent.load({str(scripts.write(f'line-{line}.toml', table))!r})"
    if script:
        keyless = {name: value for name, value in os.environ.items() if not name.endswith(("_API_KEY", "_BASE_URL"))}
        offline = {"HF_HUB_OFFLINE": "1", "XDG_CACHE_HOME": str(tmp_path / ".cache")}
        done = scripts.run(scripts.write("page.py", script), env=keyless | offline)
        assert done.returncode == 0, done.stderr


def test_every_link_within_the_repository_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in LINK.findall(re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text()))):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name} -> {path}#{anchor}")
    assert not broken


def test_the_logs_page_lists_every_type_of_event():
    listed = set(re.findall(r"`(\w+\.\w+)`", (ROOT / "docs/log.md").read_text()))
    assert {type for name, type in vars(Type).items() if name.isupper()} <= listed


def test_the_api_reference_lists_every_public_name():
    listed = set(re.findall(r"^::: logos\.(\S+)", (ROOT / "docs/api.md").read_text(), re.MULTILINE))
    assert {*logos.__all__, *(f"testing.{name}" for name in logos.testing.__all__)} <= listed
