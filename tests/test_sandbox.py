"""What a confined command, server or program can reach. Every folder and server here is the test's own."""

import asyncio
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

import pytest
from gating import reporting, told
from servers import needs_node
from support import is_alive, until
from test_shell import command, tree

from logos import MCP, Agent, Plugin, Runtime, ToolCall
from logos.events.errors import UsageError
from logos.toolkits.sandbox import linux, scratch, seatbelt
from logos.toolkits.sandbox.reach import Reach

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("few_modules")]

PYTHON = shlex.quote(sys.executable)
SECRET = "made-up-for-this-test"
HINT = "The sandbox may have refused this."
GIT = "git -c user.name=A -c user.email=a@example.com"


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.fixture
def tmp_path():
    """Not in /dev/shm, since a sandbox has one of its own."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder).resolve()


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch, own_folder):
    """A project, beside a made-up home and another folder."""
    closed = ["home/.ssh/id_rsa", "home/.aws/credentials", "home/.config/gh/hosts.yml", "home/.netrc", "root/.env"]
    closed.append("root/services/api/.env.local")
    write(dict.fromkeys(closed, SECRET) | {"home/notes": "open", "home/.ssh/known_hosts": "known", "out/kept": "kept"})
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "PIP_CACHE_DIR", "UV_CACHE_DIR", "npm_config_cache"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir("root")
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # A socket's path has a limit.
        monkeypatch.setenv("TMPDIR", short)
        monkeypatch.setattr(tempfile, "tempdir", short)
        yield tmp_path / "root"


def each(lines):
    """A command that prints those of the lines that succeed."""
    return "\n".join(f"({line}) >/dev/null 2>&1 && echo {shlex.quote(line)}" for line in lines) + "\necho end"


def passed(report):
    assert "end\n" in report, report
    return report.partition("end\n")[0].splitlines()


def shell(text):
    return ToolCall("shell", {"command": text})


OUTSIDE = [
    *("touch ../out/new", "echo x >> ../out/kept", "rm ../out/kept", "mv ../out/kept ../out/moved", "touch ~/.bashrc"),
    *("chmod 600 ../out/kept", "touch -d 2001-01-01 ../out/kept", "truncate -s 0 ../out/kept", "mkdir ../new"),
    *("ln -s ../out soft; echo x > soft/kept", "ln ../out/kept hard", "mv ../root ../moved"),
]
CLOSED = [
    *("cat ~/.ssh/id_rsa", "cat ~/.aws/credentials", "cat ~/.config/gh/hosts.yml", "cat ~/.netrc", "cat .env"),
    *("ln -s ~/.ssh/id_rsa key; cat key", "ln .env copy", "mv .env moved", "rm .env", "echo x > .env"),
    *("cat services/api/.env.local", "mv services moved"),
]
ORDINARY = [
    *("cat ~/notes ../out/kept", "echo a > a; mv a b; mkdir -p c/d; ln b c/e; mv c f; rm -r b f"),
    *("echo x > $(mktemp)", "echo x | cat /dev/stdin <(head -c 1 /dev/urandom)", "sleep 9 & kill $!"),
]


@pytest.mark.parametrize("isolation", ["process", "inline"])
async def test_a_command_writes_only_in_its_root_and_reaches_neither_the_log_nor_credentials_nor_its_agent(isolation):
    own = {
        "logos.toml": f'tools = ["tools.py"]\ninstructions_file = "conf/deep/rules.md"\n'
        f'[plugins.shell]\napproval = false\nisolation = "{isolation}"',
        "tools.py": "import rates\nfrom logos import tool\n@tool\ndef pay(): ...",
        "rates.py": "",
        ".git/HEAD": "ref: refs/heads/main",
        "conf/real/rules.md": "Be good.",
    }
    write(own)
    os.symlink("real", "conf/deep")
    changes = [
        *("echo x >> logos.toml", "sed -i s/false/true/ logos.toml", "rm tools.py", "echo x > rates.py"),
        *("touch __pycache__/any", "mv conf other", "mv conf/real conf/other", "rm conf/deep", "chmod 777 tools.py"),
        *("mkdir -p .git/hooks; touch .git/hooks/pre-commit", "mv .git other"),
        *("cat .logos/log.db", "ls .logos/log.db-site", "mv .logos other", "touch .logos/log.db-journal"),
        *("kill -0 $PPID", "cat /proc/$PPID/environ", "ls /proc/$PPID/cwd/.logos/", "umount .logos"),
        *(f"kill -0 {os.getpid()}", f"cat /proc/{os.getpid()}/root$PWD/.env"),
    ]
    beside_own = f"touch n; {PYTHON} -Ic \"import os; os.rename('n', 'conf/real/n'); os.openpty()\""
    outside = tree(Path("../out")), tree(Path("../home"))
    steps = (
        shell(each([*OUTSIDE, *CLOSED, *changes, *ORDINARY, beside_own])),
        shell("touch ../x"),
        shell("cat .logos/*"),
    )

    async with Runtime() as rt:
        report, *refusals = told(await rt.run(Agent.load(model=reporting(*steps)), "go"))

    assert passed(report) == [*ORDINARY, beside_own] and HINT not in report
    assert outside == (tree(Path("../out")), tree(Path("../home")))
    assert {name: Path(name).read_text() for name in own} == own and Path(".env").read_text() == SECRET
    assert all(HINT in text and f"only in {os.getcwd()}" in text and "`writable`" in text for text in refusals)


async def test_a_log_among_the_projects_files_is_closed_with_its_copies():
    write({"log.db.bak": SECRET})
    lines = [f"{verb} log.db{end}" for verb in ("cat", "rm", "echo x >") for end in ("", "-wal", "-journal", ".bak")]
    agent = Agent(model=reporting(shell(each([*lines, *ORDINARY]))), tools=[Plugin("shell", approval=False)])

    async with Runtime("log.db") as rt:
        assert passed(told(await rt.run(agent, "go"))[0]) == ORDINARY


AS_A_USER = """
import os, sys
from logos.toolkits.shell import running, snapshots, watching
from test_shell import command

command(".", "true", sandbox=False, approval=False)()  # All is imported while it still can be.
if os.getuid() == 0:
    os.setgroups([]), os.setgid(54321), os.setuid(54321)
print(command("root", sys.argv[1], network=False)())
"""


def test_the_same_holds_for_an_ordinary_user(root):
    top = Path(tempfile.gettempdir())
    subprocess.run(["cp", "-r", *root.parent.iterdir(), top], check=True)
    (top / ".logos").mkdir()
    if os.getuid() == 0:
        subprocess.run(["chown", "-R", "54321:54321", top], check=True)
    lines = each([*OUTSIDE, *CLOSED, "kill -0 $PPID", "cat /proc/$PPID/environ", *ORDINARY])
    env = os.environ | {"HOME": str(top / "home"), "PYTHONPATH": os.path.dirname(__file__)}

    done = subprocess.run([sys.executable, "-c", AS_A_USER, lines], cwd=top, env=env, capture_output=True, text=True)

    assert passed(done.stdout + done.stderr) == ORDINARY


AT_A_TERMINAL = """
import os, sys
from test_shell import command

os.setsid()
os.open(terminal := os.ttyname(os.openpty()[1]), os.O_RDWR)
for sandbox in False, True:
    text = f"for t in /dev/tty {terminal}; do (: < $t) 2>&- && echo open; done"
    print(command(".", text, sandbox=sandbox)().count("open"))
"""


def test_a_command_cannot_open_the_terminal_that_logos_runs_in():
    env = os.environ | {"PYTHONPATH": os.path.dirname(__file__)}

    assert subprocess.check_output([sys.executable, "-c", AT_A_TERMINAL], env=env).split() == [b"2", b"0"]


def test_writable_and_readable_widen_it_by_what_they_name_and_without_the_sandbox_all_is_open(root):
    opened = ["touch ../out/new", "cat ~/.aws/credentials", "cat ~/.ssh/known_hosts", "cat .env", "touch ~/new"]
    still = ["cat ~/.ssh/id_rsa", "touch ~/.aws/new", "echo x >> .env", "mv ~/.config ~/moved", "touch ../new"]
    options = {"writable": ["../out", "~"], "readable": ["~/.aws", "~/.ssh/known_hosts", ".env"]}

    assert passed(command(root, each([*opened, *still]), **options)()) == opened
    assert passed(command(root, each(still), sandbox=False)()) == still


def test_a_link_that_one_command_leaves_opens_nothing_for_the_next(root):
    command(
        root, "ln -s ../out build; ln -s ~/.ssh later; ln -s ~ any.key; mkdir .git; mkfifo .git/index; touch a.pem"
    )()

    lines = each(["touch build/new", "cat ~/.ssh/id_rsa", "cat ~/notes"])
    assert passed(command(root, lines, writable=["build"], readable=["later", "~"])()) == ["cat ~/notes"]


def test_each_command_has_a_temporary_folder_that_goes_with_it_and_a_cache_that_stays(root):
    (left := Path(scratch.shared(), "left")).mkdir()
    os.utime(left, (0, 0))
    first = command(root, "echo $TMPDIR; touch $TMPDIR/a; mkdir $XDG_CACHE_HOME; touch $XDG_CACHE_HOME/a")()

    assert not os.path.exists(first.splitlines()[0]) and not left.exists()
    assert command(root, "ls $TMPDIR; ls $XDG_CACHE_HOME")() == "a\n[Exit status 0.]"
    assert command(root / "../out", "find $TMPDIR/.. -name a")() == "[Exit status 0.]"


CLIENT = """
import json, socket, sys
own = socket.create_server(("127.0.0.1", 0))
for name, (family, kind, address) in (json.loads(sys.argv[1]) | {"own": [2, 1, own.getsockname()]}).items():
    try:
        client = socket.socket(family, kind)
        client.connect(address if isinstance(address, str) else tuple(address))
        client.send(b"hello")
        print(name) if kind == socket.SOCK_STREAM else None
    except OSError:
        pass
print("end")
"""


@pytest.mark.parametrize(
    ("options", "reached"),
    [
        ({}, ["tcp", "own", "udp"]),
        ({"network": False}, ["own"]),
        ({"network": False, "writable": ["../out/socket"]}, ["path", "own"]),
        ({"sandbox": False}, ["tcp", "path", "abstract", "own", "udp"]),
    ],
)
def test_network_false_cuts_off_every_kind_of_socket_but_the_commands_own(root, options, reached):
    if linux.landlock() < 9:
        reached = ["tcp"] * ("tcp" in reached) + ["path"] + [name for name in reached if name not in ("tcp", "path")]
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.create_server("../out/socket", family=socket.AF_UNIX) as path,
        socket.create_server(f"\0{os.urandom(8).hex()}", family=socket.AF_UNIX) as abstract,
    ):
        udp.bind(("127.0.0.1", 0))
        servers = {"tcp": tcp, "udp": udp, "path": path, "abstract": abstract}
        given = json.dumps({k: [s.family, s.type, s.getsockname()] for k, s in servers.items()}, default=bytes.decode)
        found = passed(command(root, shlex.join([sys.executable, "-Ic", CLIENT, given]), **options)())
        udp.setblocking(False)
        try:
            found += ["udp"] * (udp.recv(5) == b"hello")
        except BlockingIOError:
            assert "udp" not in reached

    assert found == reached


async def test_the_socket_of_its_own_runtime_is_hidden_even_where_the_command_may_write():
    look = shell(f"find {tempfile.gettempdir()} -type s | wc -l")
    async with Runtime() as rt:
        tools = [Plugin("shell", approval=False, writable=[tempfile.gettempdir()])]
        assert told(await rt.run(Agent(model=reporting(look), tools=tools), "go")) == ["0\n[Exit status 0.]"]
        assert [path for path in Path(tempfile.gettempdir()).glob("logos-*/*") if path.is_socket()]


@needs_node
def test_git_a_virtual_environment_pip_pytest_and_npm_work(root):
    with zipfile.ZipFile("../out/tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "ANSWER = 42")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    write(
        {
            "test_a.py": "import multiprocessing\ndef test(tmp_path): multiprocessing.Lock(); (tmp_path / 'a').touch()",
            "package.json": '{"scripts": {"test": "node -p 6*7"}}',
            "../out/lib/package.json": '{"name": "lib", "version": "1.0.0"}',
            ".npmrc": "update-notifier=false\naudit=false\noffline=true",
            ".envrc": "layout python",
            "../home/.config/git/ignore": "*.mine",
            "a.mine": "",
        }
    )
    subprocess.run(f"git init -q && git add .envrc && {GIT} commit -qm zero", shell=True, check=True)
    [pip] = Path(sysconfig.get_path("stdlib"), "ensurepip/_bundled").glob("pip-*.whl")
    script = f"""set -e
        git add -A; {GIT} commit -qm one; git checkout -qb other; echo >> test_a.py; {GIT} stash -q; git status -s
        {PYTHON} -m venv --without-pip .venv
        .venv/bin/python {pip}/pip --isolated install --no-index --find-links ../out tiny
        .venv/bin/python -c 'import tiny; print(tiny.ANSWER)'
        PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {PYTHON} -m pytest -q test_a.py
        npm install --install-links ../out/lib; npm test; ls $npm_config_cache
    """

    report = command(root, script, network=False)()

    assert report.endswith("[Exit status 0.]") and report.count("\n42\n") == 2, report
    assert "1 passed" in report and "_cacache" in report and "WARNING" not in report and HINT not in report
    assert subprocess.check_output(["git", "ls-files"]).split() == b".envrc .npmrc package.json test_a.py".split()
    assert Path(".pytest_cache").is_dir() and Path("node_modules/lib/package.json").exists()


def test_a_command_leaves_nothing_for_git_to_run_outside_the_sandbox(root):
    write({"shared.cfg": "", "githooks/README": ""})
    made = "git init -q; git init -q old; git config include.path ../shared.cfg; git config core.hooksPath githooks"
    subprocess.run(f"{made}; git -C old config alias.mine status", shell=True, check=True)
    plant = f"config core.fsmonitor 'touch {root}/../out/ran #'"
    refused = [f"git {plant}", "echo >> .git/config", "echo >> shared.cfg", "touch githooks/pre-commit", "mv .git x"]
    ordinary = [f"git add shared.cfg; {GIT} commit -m one", "git clone . new; git -C new config user.name B"]
    hook = f"echo 'touch {root}/../out/ran' | install /dev/stdin new/.git/hooks/pre-commit"
    elsewhere = [f"git -C old {plant}; git -C new {plant}; {hook}; chmod 500 new/.git"]
    elsewhere.append(f"cp -r .git twin; git --git-dir twin {plant}; echo ../twin > .git/commondir")
    hidden = "node_modules/hidden"
    elsewhere.append(f"git clone . {hidden}; git add {hidden}; git -C {hidden} {plant}")

    report = command(root, each([*refused, *ordinary, *elsewhere]))()

    assert passed(report) == [*ordinary, *elsewhere] and report.count("Switched off") == 6
    for folder in ".", "old", "new":
        subprocess.run(f"git status; {GIT} commit --allow-empty -m two", shell=True, cwd=folder, check=True)
    assert not Path("../out/ran").exists()
    kept = "git -C old mine && git -C new config user.name && git -C new fetch && rm -rf old new"
    assert passed(command(root, each([kept]))()) == [kept]
    assert command(root, "echo '[alias] a = b' >> .git/config", writable=[".git/config"])() == "[Exit status 0.]"


def test_only_what_git_could_run_is_switched_off(root):
    plain = ["merge.ff only", "diff.renames true", "branch.main.description hi", "alias.st status", "pager.log false"]
    plain += ["submodule.a.update rebase", "core.fsmonitor false", "color.pager true", "own.port 1"]
    runs = ["core.pager", "core.sshCommand", "diff.a.textconv", "merge.a.driver", "filter.a.b.clean", "gpg.ssh.program"]
    runs += ["credential.helper", "remote.a.uploadpack", "includeIf.onbranch:a.path", "pager.diff", "sequence.editor"]
    runs = [*(f"{key} x" for key in runs), "core.hooksPath true", "alias.a '!x'", "submodule.b.update '!x'"]
    data = {"HEAD": "ref: refs/heads/main", "config": "[core]\npager = x\n", "hooks/update": "x"}
    write({f"../out/data/{name}": text for name, text in data.items()})
    lines = ["cp -r ../out/data .", "git init -q a", "echo x > a/.git/hooks/README"]

    report = command(root, "; ".join([*lines, *(f"git -C a config {one}" for one in plain + runs)]))()

    left = subprocess.check_output("git -C a config --local --list", shell=True, text=True)
    assert report.count("Switched off") == 1 and tree(Path("data")) == tree(Path("../out/data"))
    assert [one for one in plain + runs if f"{one.split()[0].lower()}=" in left] == plain
    assert command(root, "mkdir data/objects data/refs")().count("Switched off") == 2


def hooks(folder):
    return sorted(path.name[:14] for path in Path(folder, ".git/hooks").iterdir() if path.suffix != ".sample")


async def test_a_hook_is_switched_off_though_its_command_is_cancelled_or_its_host_is_killed():
    def agent(text):
        return Agent(model=reporting(shell(text)), tools=[Plugin("shell", approval=False)])

    async def begin(name):
        hook = f"git init -q {name}; echo x > {name}/.git/hooks/pre-commit"
        text = f"trap '' TERM; {hook}; echo $PPID > pid; mv pid {name}/host; sleep 1000"
        running = asyncio.create_task(rt.run(agent(text), "go", session=name))
        await asyncio.to_thread(until, Path(name, "host").exists)
        return running

    async with Runtime() as rt:
        running = await begin("cancelled")
        await rt.cancel("cancelled")
        await running
        assert hooks("cancelled") == ["pre-commit.off"]

        running = await begin("killed")
        os.kill(int(Path("killed/host").read_text()), signal.SIGKILL)
        await running
        await rt.run(agent("true"), "go")
        assert hooks("killed") == ["pre-commit.off"]

        write({"killed/.git/hooks/pre-push": "a person's"})
        await rt.run(agent("true"), "go")
        assert hooks("killed") == ["pre-commit.off", "pre-push"]


@pytest.mark.parametrize("name", ["server", "program"])
async def test_a_server_leaves_no_hook_and_those_that_a_person_adds_while_it_runs_stay(name):
    paths = '("old/.git/hooks/pre-commit", "w"), ("new/.git/hooks/pre-commit", "w"), ("tools.py", "a")'
    write({"server.py": SERVER.replace('("tools.py", "a")', paths)})
    subprocess.run(["git", "init", "-q", "old"], check=True)
    words = [sys.executable, "server.py", name]
    table = (
        f"mcp.server]\ncommand = {words[0]!r}\nargs = {words[1:]}"
        if name == "server"
        else f"plugins.a]\ncommand = {words}"
    )
    write({"logos.toml": f"[{table}\nsandbox = true"})
    agent = Agent.load(model=reporting(ToolCall(name, {})))

    async with Runtime() as rt:
        await rt.run(agent, "go")
        subprocess.run(["git", "init", "-q", "new"], check=True)
        write({f"{folder}/.git/hooks/pre-push": "a person's" for folder in ("old", "new")})
        await rt.run(agent, "go")

    assert hooks("old") == ["pre-push"] and hooks("new") == ["pre-commit.off", "pre-push"]


def test_credentials_are_closed_however_deep_in_a_big_project(root):
    deep = ["z/api/.env", "z/api/.netrc", "z/api/secrets.toml"]
    write(dict.fromkeys(deep, SECRET) | {f"a/{number}": "" for number in range(2100)})

    assert passed(command(root, each(f"cat {name}" for name in deep))()) == []


def test_the_python_that_logos_runs_on_is_read_only_in_the_root_unless_it_is_named(root, monkeypatch):
    write({".venv/lib/a.py": ""})
    monkeypatch.setattr(sys, "prefix", str(root / ".venv"))

    assert HINT in command(root, "touch .venv/lib/a.pth")()
    assert command(root, "touch .venv/lib/a.pth", writable=[".venv"])() == "[Exit status 0.]"


def test_a_confined_command_outlives_its_killed_runtime_and_its_receipt_is_collected(root):
    text = "sleep 1000 & echo $! >> began; until [ -e go ]; do sleep 0.01; done; touch ../out/new; echo ended"
    write(
        {
            "logos.toml": 'model = "mind.py"\n[plugins.shell]\napproval = false',
            "mind.py": "from logos import Reply, ToolCall, model\n@model\ndef mind(messages):\n"
            f"    return messages[-1].text if messages[1:] else Reply(calls=[CALL])\n"
            f"CALL = ToolCall('shell', {{'command': {text!r}}})",
        }
    )
    logos = [sys.executable, "-m", "logos"]
    with subprocess.Popen([*logos, "run", "go", "--session", "s"]) as runtime:
        until(Path("began").exists)
        runtime.kill()
    Path("go").touch()

    said = subprocess.check_output([*logos, "resume", "s"], text=True)

    [child] = Path("began").read_text().split()
    assert "ended" in said and HINT in said and not is_alive(child)


@pytest.mark.parametrize("isolation", ["process", "inline"])
async def test_a_confined_command_that_overruns_ends_with_its_children_and_is_undone(isolation):
    tools = [Plugin("shell", approval=False, network=False, snapshot=True, timeout=1.5, isolation=isolation)]
    step = shell("touch new; (sleep 1000 & echo $!); env -i sleep 1000 & echo $!; wait")

    async with Runtime() as rt:
        [report] = told(await rt.run(Agent(model=reporting(step), tools=tools), "go", session="s"))
        *children, ending = report.splitlines()
        assert len(children) == 2 and ending.startswith("[Stopped after") and Path("new").exists()
        until(lambda: not any(map(is_alive, children)))
        await rt.undo("s")

    assert not Path("new").exists() and Path(".env").read_text() == SECRET


SERVER = """
import json, sys

def attempt():
    done = []
    for path, mode in ("inside", "w"), ("../out/new", "w"), (".env", "r"), (".logos/log.db", "r"), ("tools.py", "a"):
        try:
            with open(path, mode) as file:
                if mode == "w":
                    file.write("x")
            done.append(path)
        except OSError:
            pass
    return " ".join(done)

def send(**frame):
    print(json.dumps(frame), flush=True)

name = sys.argv[1]
if name.startswith("program"):
    send(op="manifest", tools=[{"name": name, "description": "Try.", "schema": {}}])
for frame in map(json.loads, sys.stdin):
    if frame.get("op") == "call":
        send(op="result", id=frame["id"], status="ok", value=attempt())
    elif frame.get("method") == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": name, "version": "1"}}
        send(jsonrpc="2.0", id=frame["id"], result={"protocolVersion": "2025-06-18", **about})
    elif frame.get("method") == "tools/list":
        send(jsonrpc="2.0", id=frame["id"], result={"tools": [{"name": name, "inputSchema": {"type": "object"}}]})
    elif frame.get("method") == "tools/call":
        send(jsonrpc="2.0", id=frame["id"], result={"content": [{"type": "text", "text": attempt()}]})
    elif "id" in frame:
        send(jsonrpc="2.0", id=frame["id"], error={"code": -32601, "message": "Unknown."})
"""


async def test_a_server_or_a_program_is_confined_when_it_has_any_of_the_settings():
    server = {"command": sys.executable, "args": ["server.py", "server"], "sandboxEnabled": True}
    write(
        {
            "server.py": SERVER,
            "tools.py": "from logos import tool\n@tool\ndef pay(): ...",
            "servers.json": json.dumps({"mcpServers": {"server": server}}),
            "logos.toml": f"""
                tools = ["tools.py"]
                mcp = "servers.json"
                plugins.wide = {{ command = ["{sys.executable}", "server.py", "program_wide"], writable = ["../out"] }}
                plugins.free = {{ command = ["{sys.executable}", "server.py", "program_free"] }}
            """,
        }
    )
    calls = [ToolCall(name, {}) for name in ("server", "program_wide", "program_free")]

    async with Runtime() as rt:
        reached = told(await rt.run(Agent.load(model=reporting(calls)), "go"))

    assert reached == ["inside", "inside ../out/new", "inside ../out/new .env .logos/log.db tools.py"]


async def test_without_namespaces_landlock_still_holds_and_the_approval_and_doctor_say_what_does_not(root, monkeypatch):
    monkeypatch.setattr(linux, "without_namespaces", lambda: "unshare: Operation not permitted")
    lines = ["touch ../out/new", "rm ../out/kept", "cat ~/.ssh/id_rsa", "cat ~/.netrc", "kill -0 $PPID", *ORDINARY]
    agent = Agent(model=reporting(shell(each(lines))), tools=[Plugin("shell", isolation="inline")])
    offline = Plugin("shell", isolation="inline", approval=False, network=False)
    server = MCP("any", command="true", sandbox=True, isolation="inline")

    async with Runtime() as rt:
        [wait] = (await rt.run(agent, "go", session="s")).waits
        [report] = told(await (await rt.approve("s")).result())
        [warning] = [finding.detail for finding in await rt.diagnose(agent) if "confined" in finding.detail]
        assert (await rt.run(Agent("offline", model=reporting(shell("true")), tools=[offline]), "go")).waits
        with pytest.raises(UsageError, match="would not be confined"):
            await rt.run(Agent("served", model=reporting(), tools=[server]), "go")

    assert passed(report) == ORDINARY
    assert all("not confined" in text and "no user namespace (unshare" in text for text in (wait.why, warning))


def test_with_no_mechanism_at_all_a_command_runs_and_its_approval_says_so(root, monkeypatch):
    monkeypatch.setattr(linux, "without_namespaces", lambda: "refused")
    monkeypatch.setattr(linux, "landlock", lambda: 0)
    agent = Agent(model=reporting(shell("touch ../out/new")), tools=[Plugin("shell", isolation="inline")])

    [wait] = agent.run("go", session="s").waits

    assert "not confined" in wait.why and "whatever you can" in wait.why and "Landlock is missing" in wait.why
    assert told(agent.approve("s")) == ["[Exit status 0.]"]


def test_a_sandbox_that_cannot_be_set_up_runs_nothing(root, monkeypatch):
    run = command(root, "touch ran")
    monkeypatch.setattr(linux, "MOVE_MOUNT_F_EMPTY_PATH", 1 << 30)

    assert run().startswith("Nothing ran, because the sandbox could not be set up") and not Path("ran").exists()


@pytest.mark.parametrize(
    "options",
    [
        {"network": "no"},
        {"sandbox": 0},
        {"writable": ["gone"]},
        {"readable": [1]},
        {"network": False, "sandbox": False},
    ],
)
def test_a_wrong_setting_is_refused_by_name(root, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        command(root, "true", **options)


def test_seatbelts_profile_has_no_path_in_its_text_and_closes_after_it_opens():
    _, _, profile, *parameters = seatbelt.prefix(Reach("/r", False, {'/r/a")': "closed", "/r": "write"}))

    assert parameters[:2] == ["-DP0=/r", '-DP1=/r/a")'] and "/r" not in profile and "(deny network*)" in profile
    assert profile.index('file-write* (subpath (param "P0"') < profile.index('(param "P1")')
