import os
import shutil
import subprocess
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import is_alive, until
from test_files import Attempt, port

from logos import Agent, Plugin, Reply, ToolCall
from logos.events.errors import UsageError
from logos.testing import Script
from logos.toolkits import shell
from logos.toolkits.shell import snapshots
from logos.tools import ToolError

pytestmark = pytest.mark.usefixtures("few_modules")


def command(root, text, private=(), secrets=None, **options):
    tool, *_ = shell.plugin(port(private, secrets), str(root), **options)
    return Attempt(tool, key=f"{root}:{text}", command=text)


def tree(root):
    def entry(path):
        content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        return path.lstat().st_mode, content

    return {str(path.relative_to(root)): entry(path) for path in root.rglob("*")}


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "root"
    (root / "src/deep").mkdir(parents=True)
    (root / "src/deep/a.txt").write_text("a\n")
    (root / "run.sh").write_text("true\n")
    (root / "run.sh").chmod(0o755)
    (root / "data.bin").write_bytes(bytes(range(256)))
    (root / "link").symlink_to("run.sh")
    return root


@pytest.mark.parametrize(
    ("text", "report"),
    [
        ("ls src; echo oops >&2; exit 3", "deep\noops\n[Exit status 3.]"),
        ("cat; read line", "[Exit status 1.]"),
        (r"printf 'caf\351'", "caf\ufffd\n[Exit status 0.]"),
        ("exec >&- 2>&-; sleep 0.1; exit 4", "[Exit status 4.]"),
        ("kill -9 $$", "[Ended by signal 9 (Killed"),
    ],
)
def test_a_command_reports_its_output_and_status_and_has_no_input(root, text, report):
    assert command(root, text)().startswith(report)


def test_a_flood_of_output_is_cut_in_the_middle_and_never_held_in_memory(root):
    flood = command(root, "echo first; yes | head -c 200000000; echo last")
    tracemalloc.start()
    report = flood()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert report.startswith("first\ny\n")
    assert report.endswith("y\nlast\n[Exit status 0.]")
    assert "\n[199,992,0" in report
    assert len(report) < 8100
    assert peak < 20_000_000


@pytest.mark.parametrize("start", ["", "set -m; "], ids=["same group", "a group of its own"])
def test_a_background_child_neither_holds_up_the_call_nor_outlives_it(root, start):
    pid, ending = command(root, start + "(trap '' TERM; exec sleep 1000) & echo $!")().split("\n")

    assert ending == "[Exit status 0. Its background processes were stopped.]"
    until(lambda: not is_alive(pid))


def test_a_command_that_overruns_is_stopped_with_its_children_and_keeps_its_output(root):
    pid, ending = command(root, "env -i sleep 1000 & echo $!; wait; echo went on", timeout=0.5)().split("\n")

    assert ending.startswith("[Stopped after 0.5 seconds.")
    until(lambda: not is_alive(pid))


@pytest.mark.parametrize("options", [{"approval": "no"}, {"timeout": 0}, {"snapshot_mb": "big"}])
def test_a_wrong_option_is_refused_by_name(root, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        command(root, "true", **options)


CHANGES = [
    "echo b >> src/deep/a.txt; echo new > new.txt; rm data.bin; chmod 600 run.sh; exit 1",
    "mv src lib; mkdir -p x/y; chmod 700 lib",
    "rm -r src run.sh; echo file > src; mkdir run.sh; touch run.sh/in",
    "mv src moved; ln -s moved src; ln -sf data.bin link",
    r"mv run.sh $'odd \n name%41'; rm link; echo x > link",
]


@pytest.mark.parametrize("text", CHANGES)
def test_with_a_snapshot_a_command_is_undone_exactly(root, text):
    before, run = tree(root), command(root, text, snapshot=True)

    run()
    assert tree(root) != before
    for _ in range(2):
        run("undo")
        assert tree(root) == before


@pytest.mark.parametrize("text", CHANGES)
def test_an_undo_that_stops_halfway_is_finished_by_the_next(root, text, monkeypatch):
    before, run = tree(root), command(root, text, snapshot=True)
    run()

    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(snapshots.changes, "put", None)
        run("undo")
    run("undo")

    assert tree(root) == before


@pytest.mark.parametrize("later", ["echo mine >> new.txt", "echo mine > src/deep/a.txt", "mv src old; ln -s old src"])
def test_undo_touches_nothing_if_any_of_the_files_was_changed_since(root, later):
    run = command(root, "echo new > new.txt; rm src/deep/a.txt run.sh", snapshot=True)
    run()
    subprocess.run(later, shell=True, cwd=root, check=True)
    edited = tree(root)

    with pytest.raises(ToolError, match="later changes"):
        run("undo")

    assert tree(root) == edited


def test_undo_keeps_a_later_file_in_a_folder_that_the_command_made(root):
    run = command(root, "mkdir out; touch out/theirs", snapshot=True)
    run()
    (root / "out/mine").touch()

    assert run("undo") == "Could not put back out. Put back out/theirs."
    assert os.listdir(root / "out") == ["mine"]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_snapshot_leaves_the_repository_and_the_log_alone(root):
    subprocess.run("git init -q && git add run.sh && mkdir .logos", shell=True, cwd=root, check=True)
    repository = tree(root / ".git")
    run = command(root, "rm run.sh; touch .logos/a log.db", private=[root / "log.db"], snapshot=True, sandbox=False)

    run()
    assert run("undo") == "Put back run.sh."

    assert tree(root / ".git") == repository
    assert (root / ".logos/a").exists()
    assert (root / "log.db").exists()


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_undo_owns_up_to_what_a_command_did_in_a_repository(root):
    subprocess.run("git init -q", shell=True, cwd=root, check=True)
    commit = "git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m one"
    texts = ("git status", commit, f"rm run.sh; {commit}")
    look, alone, mixed = runs = [command(root, text, snapshot=True) for text in texts]
    for run in runs:
        assert run().endswith("[Exit status 0.]")

    assert mixed("undo") == "Could not put back .git. Put back run.sh."
    with pytest.raises(ToolError, match=r"changed only \.git"):
        alone("undo")
    assert look("undo") == "No file needed putting back."


def test_caches_neither_outlast_an_undo_nor_stand_in_its_way(root):
    before = tree(root)
    run = command(root, "mkdir -p pkg src/__pycache__ .pytest_cache; touch pkg/a.py .pytest_cache/a", snapshot=True)
    run()
    subprocess.run("mkdir pkg/__pycache__; touch pkg/__pycache__/a; echo 1 > .pytest_cache/a", shell=True, cwd=root)

    assert run("undo") == "Put back pkg, pkg/a.py."
    assert tree(root) == before


def test_undo_never_deletes_what_was_in_a_folder_that_could_not_be_read(root, monkeypatch):
    def is_open(path, *_):  # Root may read any folder, so the refusal is played.
        return os.stat(path).st_mode & 0o400

    scandir = os.scandir
    monkeypatch.setattr(os, "access", is_open)
    monkeypatch.setattr(os, "scandir", lambda path: scandir(path if is_open(path) else root / "nowhere"))
    (root / "src").chmod(0)
    run = command(root, "chmod 755 src", snapshot=True)
    run()

    with pytest.raises(ToolError, match="lacks src"):
        run("undo")

    assert (root / "src/deep/a.txt").exists()


def test_undo_never_deletes_the_only_copy_of_what_the_snapshot_skipped(root):
    (root / "node_modules").mkdir()
    (root / "node_modules/a.js").touch()
    run = command(root, "mv node_modules vendor", snapshot=True)
    run()

    with pytest.raises(ToolError, match="lacks node_modules"):
        run("undo")

    assert (root / "vendor/a.js").exists()


def test_a_root_too_large_to_snapshot_stops_the_command_before_it_runs(root):
    (root / "big").write_bytes(bytes(2**21))

    with pytest.raises(ToolError, match="raise snapshot_mb"):
        command(root, "rm big", snapshot=True, snapshot_mb=1)()

    assert (root / "big").exists()


def test_a_change_too_large_to_save_says_that_it_cannot_be_undone(root, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_SAVED_BYTES", 300)
    run = command(root, "rm data.bin", snapshot=True)

    assert "This cannot be undone" in run()
    with pytest.raises(ToolError, match="cannot be undone"):
        run("undo")


def test_parallel_commands_each_undo_only_their_own_changes(root):
    runs = [command(root, f"touch {n}.a; sleep 0.05; touch {n}.b", snapshot=True) for n in range(3)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda run: run(), runs))

    runs[1]("undo")

    assert sorted(path.name for path in root.glob("?.?")) == ["0.a", "0.b", "2.a", "2.b"]


def test_an_agents_command_waits_for_approval_and_can_be_undone(root):
    script = Script(Reply(calls=[ToolCall("shell", {"command": "rm -r src"})]), "Done.")
    agent, before = Agent(model=script, tools=[Plugin("shell", root=root, snapshot=True)]), tree(root)

    assert [wait.kind for wait in agent.run("Tidy up.", session="s").waits] == ["approval"]
    assert tree(root) == before
    assert agent.approve("s").status == "done"
    assert not (root / "src").exists()
    assert agent.undo("s").error is None
    assert tree(root) == before


def test_a_command_that_prints_the_environment_does_not_give_away_a_providers_key(monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", "sk-not-for-the-log")

    def model(messages):
        return messages[-1].text if messages[1:] else Reply(calls=[ToolCall("shell", {"command": "env | grep ACME"})])

    told = Agent(model=model, tools=[Plugin("shell", approval=False)]).run("Look around.").output
    assert told.startswith("ACME_API_KEY=[secret:ACME_API_KEY]")


def test_output_that_is_cut_shows_no_piece_of_a_secret_nor_the_consoles_token(root):
    key = "QZ7-made-up-WV9-for-a-test-XJ4"
    (root / "token").write_text("0123456789abcdef0123")

    report = command(root, f"printf 'a %s %s b' {key} {key}", secrets={"KEY": key}, output_bytes=30)()

    assert report == "a \n[35 bytes left out]\n b\n[Exit status 0.]"
    assert command(root, "cat token", private=[root])().startswith("[secret:LOGOS_TOKENS]\n")


def test_a_snapshot_logs_no_credentials_and_undo_never_destroys_their_only_copy(root):
    (root / ".env").write_text("PASSWORD=made-up\n")
    edit = command(root, "echo A=1 >> .env; touch new", snapshot=True, sandbox=False)
    move = command(root, "mv .env settings", snapshot=True, sandbox=False)

    edit()
    assert edit("undo") == "Could not put back .env. Put back new."
    move()
    with pytest.raises(ToolError, match="Nothing was undone"):
        move("undo")

    assert "made-up" not in f"{edit.saved} {move.saved}" and (root / "settings").exists()


def test_undo_keeps_a_file_that_a_command_moved_in_from_elsewhere(root):
    (outside := root.parent / "only.txt").write_text("the only copy")
    os.utime(outside, (0, 0))
    before, move = tree(root), command(root, "mv ../only.txt src; touch new", snapshot=True, writable=[".."])

    move()
    notes = {move("undo"), move("undo")}

    [kept] = root.parent.glob(".logos/undone-*")
    assert notes == {f"Put back new, src/only.txt. Files that came from elsewhere are kept in {kept}."}
    assert tree(root) == before and (kept / "src/only.txt").read_text() == "the only copy"
