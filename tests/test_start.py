"""A stranger's first minutes: `init`, the tutorial, completion and help."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from support import PATIENCE, ROOT, kill_tree

from logos.cli.app import COMMANDS, version

NAMES = [name.rstrip("_") for group in COMMANDS.values() for name in group]


def bash(script, **options):
    env = os.environ | {"HOME": os.getcwd(), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    env = {name: value for name, value in env.items() if not name.startswith("PYTEST_")}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(["bash", "-c", script], env=env, text=True, **pipes, **options)


def test_the_tutorials_commands_print_what_it_shows():
    blocks = re.findall(r"^```(sh|text)\n(.*?)^```$", (ROOT / "docs/tutorial.md").read_text(), re.M | re.S)
    script = "".join(f"echo @@\n{text}" for kind, text in blocks if kind == "sh")
    shell, printed = bash(script.replace("logos serve", "logos serve --port 0")), ""
    try:
        for line in shell.stdout:
            printed += line
            if line.startswith("http://"):
                break
    finally:
        kill_tree(shell.pid)
        shell.communicate()
    assert "Serving refunds" in printed and not re.search("error:|Traceback|No such", printed), printed
    outputs = iter(printed.split("@@\n")[1:])
    for kind, text in blocks:
        if kind == "sh":
            output = next(outputs)
        else:
            assert re.search(".*".join(map(re.escape, text.splitlines())), output, re.S), output


def test_init_never_overwrites(cli):
    Path(".gitignore").write_text("mine")
    made = cli.json("init")
    assert (made["kept"], Path(".gitignore").read_text()) == ([".gitignore"], "mine")
    assert made["next"] == ["logos run 'Refund order A7.'", "pytest"]
    [requirement] = tomllib.loads(Path("pyproject.toml").read_text())["project"]["dependencies"]
    assert re.match(r"logos-harness\[all\] @ [\w+]+://", requirement)

    Path("other").mkdir()
    Path("other/tools.py").write_text("mine")
    refused = cli("init", "other")
    assert refused.returncode == 2 and "has tools.py already" in refused.stderr
    assert [(path.name, path.read_text()) for path in Path("other").iterdir()] == [("tools.py", "mine")]
    assert cli("init", ".gitignore").returncode == 2


def test_bash_completes_commands_options_files_and_sessions(cli, monkeypatch):
    cli("emit", "--create", "ticket-42", "noted", "--log", "other.db")
    few = dict.fromkeys(["run", "approve", "show", "completion"], "")  # All take seconds.
    monkeypatch.setattr("logos.cli.app.COMMANDS", {"Some": few})
    Path("script.bash").write_text(cli("completion", "bash").stdout)
    Path("shop.toml").touch()
    lines = ["logos appr", "logos run --ses", "logos run -c sho", "logos show --log other.db tic"]
    press_tab = """
        source script.bash
        tab() {
            COMP_LINE=$1 COMP_POINT=${#1} COMP_WORDS=($1) COMPREPLY=()
            COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            _logos 2>/dev/null
            echo "${COMPREPLY[@]}"
        }
    """
    offered, _ = bash(press_tab + "\n".join(f"tab '{line}'" for line in lines)).communicate(timeout=PATIENCE)
    assert offered.split() == ["approve", "--session", "shop.toml", "ticket-42"]


def test_every_command_tells_the_version_and_has_help_without_colour(cli, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    colour = re.compile(r"\x1b\[(\d+;)*(3\d|9[0-7])[;m]")
    assert colour.search(cli("run", "--help").stdout) and colour.search(cli("init", "a").stdout)
    monkeypatch.setenv("NO_COLOR", "1")
    assert not colour.search(cli("init", "b").stdout)
    for words in [[], *([name] for name in NAMES), ["plugins", "add"]]:
        assert cli(*words, "--version").stdout.strip() == version()
        help = cli(*words, "--help").stdout
        assert "Usage" in help and not colour.search(help) and not re.search(r"\b(STR|INT|FLOAT)\b", help), help


@pytest.mark.parametrize("words", [["ls", "--no-drive"], ["completion", "csh"]])
def test_what_a_command_has_no_use_for_is_refused(cli, words):
    assert cli(*words).returncode == 2
