"""Extras, as far as a full install can show them. `.ci/plain` does the rest, on a plain one."""

import ast
import importlib.metadata
import json
import re
import shlex
import sys
import tomllib

import pytest
from support import ROOT

from logos import UsageError, extras

SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text())
HOSTED = ("openai", "anthropic", "google")
USERS = {  # The modules that only an extra reaches, and those extras. The first that matches counts.
    "models/hosted/chat": ["openai"],
    "models/hosted/": HOSTED,
    "models/local/": ["local"],
    "memory/embeddings": ["memory"],
    "toolkits/mcp/": ["mcp"],
    "server/mcp": ["mcp"],
    "server/": ["server"],
    "cli/commands/serve": ["server"],
    "store/postgres": ["postgres"],
    "tools/databases": ["postgres"],
    "cluster/nats": ["nats"],
    "runtime/spans": ["otel"],
    "openai_agents": ["openai-agents"],
    "langchain": ["langchain"],
    "evals/instructions": ["evals"],
    "evals/pydantic_evals": ["evals"],
    "tools/responses": HOSTED,
    "pydantic_ai": ["pydantic-ai"],
    "system": ["server"],
}


def names(requirements):
    return {re.sub(r"[._]", "-", re.match(r"[\w.-]+", line)[0].lower()) for line in requirements}


def test_what_a_module_imports_is_declared_where_its_users_get_it_and_the_base_declares_no_more():
    providers = importlib.metadata.packages_distributions()
    base, optional = names(SETTINGS["project"]["dependencies"]), SETTINGS["project"]["optional-dependencies"]
    [contract] = (each for each in SETTINGS["tool"]["importlinter"]["contracts"] if each["name"].startswith("Only an"))
    used, undeclared = set(), []
    for path in (ROOT / "src/logos").rglob("*.py"):
        name = path.relative_to(ROOT / "src/logos").as_posix()
        nodes = [] if "starter" in name else list(ast.walk(ast.parse(path.read_bytes())))
        modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        for top in {module.partition(".")[0] for module in modules} - {*sys.stdlib_module_names, "logos"}:
            packages = names(providers[top])
            used |= packages
            assert packages & base or top in contract["forbidden_modules"], f"lint-imports does not know {top}"
            for extra in next((chosen for start, chosen in USERS.items() if name.startswith(start)), [""]):
                if not packages & (base | names(optional.get(extra, ()))):
                    undeclared.append(f"{name} imports {top}, which {extra or 'the base'} does not declare")
    assert not undeclared
    assert base - used == {"tzdata"}  # zoneinfo finds it.
    assert {*optional} == {*extras.NAMES, "all"} and optional["all"] == [f"logos-harness[{','.join(extras.NAMES)}]"]


def test_an_extra_is_missing_when_any_of_its_packages_is_absent_or_too_old(monkeypatch):
    assert all(map(extras.has, extras.NAMES))
    real = extras.version
    for extra in extras.NAMES:
        for line in SETTINGS["project"]["optional-dependencies"][extra]:
            for found in ("", "0.0.1"):
                changed = dict.fromkeys(names([line]), found)
                monkeypatch.setattr(extras, "version", lambda name, changed=changed: changed.get(name, real(name)))
                assert extras.has(extra) == ("sys_platform" in line), line
    monkeypatch.setattr(extras, "version", lambda name: "2.9.0")
    with pytest.raises(UsageError, match=r"A bus needs logos-harness\[nats\]\. Run: .*\[nats\]"):
        extras.require("nats", "A bus")


GIT = {"url": "https://example.com/logos", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
PINNED = "logos-harness[mcp] @ git+https://example.com/logos@abc"
CLONE = {"url": ROOT.as_uri(), "dir_info": {"editable": True}}
PIP, UV = "PYTHON -m pip install", "uv pip install --python PYTHON"


@pytest.mark.skipif(sys.platform == "win32", reason="It reads the command as a POSIX shell does.")
@pytest.mark.parametrize(
    ("installer", "origin", "sign", "expected"),
    [
        ("pip", GIT, "", f"{PIP} '{PINNED}'"),
        ("uv", CLONE, "", f"{UV} --editable '{ROOT}[mcp]'"),
        ("uv", GIT, "../uv.lock", f"uv add --project HERE '{PINNED}'"),
        ("uv", GIT, "uv-receipt.toml", f"uv tool install '{PINNED.replace('[', '[nats,')}'"),
        ("pip", None, "", f"{PIP} logos-harness[mcp]==7"),
        ("uv", {"url": "file:///gone/logos.whl"}, "", f"{UV} logos-harness[mcp]==7"),
    ],
)
def test_the_command_fits_how_logos_was_installed(installer, origin, sign, expected, tmp_path, monkeypatch):
    (record := tmp_path / "venv").mkdir()
    (record / "METADATA").write_text("Name: logos-harness\nVersion: 7\n")
    (record / "INSTALLER").write_text(f"{installer}\n")
    (record / sign).touch()
    if origin:
        (record / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.setattr(extras, "installed", lambda: importlib.metadata.PathDistribution(record))
    monkeypatch.setattr(extras, "has", "nats".__eq__)
    monkeypatch.setattr(sys, "prefix", str(record))

    words = [{"PYTHON": sys.executable, "HERE": str(tmp_path)}.get(word, word) for word in shlex.split(expected)]
    assert shlex.split(extras.command("mcp")) == words
