"""The command line on a real terminal: prompts, the live view and Ctrl-C."""

import contextlib
import fcntl
import os
import re
import select
import termios

import pytest
from support import kill_tree, until
from test_cli import AGENT, CONFIG, HOSTILE, commands, pay, plan, refund

ESCAPE = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]")


class Terminal:
    def __init__(self, scripts, *args, **env):
        self._master, slave = os.openpty()
        termios.tcsetwinsize(slave, (40, 200))
        self.process = scripts.start(
            *("-m", "logos", *args),
            **dict.fromkeys(("stdin", "stdout", "stderr"), slave),
            env={key: value for key, value in os.environ.items() if key != "NO_COLOR"} | {"TERM": "xterm", **env},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(slave)
        self._open, self._bytes, self._seen = [self._master], b"", 0

    @property
    def raw(self):
        with contextlib.suppress(OSError):  # How Linux says that the other end is closed.
            while select.select(self._open, [], [], 0)[0] and (more := os.read(self._master, 65536)):
                self._bytes += more
        return self._bytes.decode(errors="replace")

    @property
    def text(self):
        return ESCAPE.sub("", self.raw)

    def expect(self, text, then=""):
        self._seen = until(lambda: self.text.find(text, self._seen) + 1) + len(text) - 1
        os.write(self._master, then.encode())

    def finish(self):
        until(lambda: self.raw is not None and self.process.poll() is not None)
        assert "Traceback" not in self.text
        os.close(self._open.pop())
        return self.process.returncode


@pytest.fixture
def terminal(scripts):
    scripts.write("shop.py", AGENT)
    scripts.write("logos.toml", CONFIG)
    return lambda *args, **env: Terminal(scripts, *args, **env)


def test_approvals_questions_and_budgets_are_asked_at_the_terminal(terminal, scripts, ledger):
    scripts.write("logos.toml", CONFIG + "[budget]\nsteps = 3")
    tty = terminal("run", plan(refund("A"), refund(HOSTILE), ("ask_user", {"question": "Anything else?"})))

    tty.expect("+refunded A")
    tty.expect("Approve?", then="\n")  # Enter alone approves nothing.
    tty.expect("Approve?", then="y\n")
    tty.expect("Approve?", then="no\n")
    tty.expect("Why not?", then="It looks odd.\n")
    tty.expect("A person denied it: It looks odd.")
    tty.expect("Your answer:", then="Nothing more.\n")
    tty.expect("Raise it?", then="5\n")
    tty.expect("Nothing more.")

    assert (tty.finish(), ledger.lines) == (0, ["refund A"])
    assert not any(escape in tty.raw for escape in ("\x1b]", "\x1b[2J", "\x9b", "\u202e"))


def test_a_prompt_is_withdrawn_when_someone_else_answers_and_can_be_left(terminal, scripts, cli, ledger):
    tty = terminal("run", plan(refund("A"), refund("B")), "--session", "s")
    tty.expect("Approve?")

    assert cli("approve", "s", "--by", "bo").returncode == 3

    tty.expect("approved by bo")
    tty.expect("Approve?", then="\x04")
    assert (tty.finish(), ledger.lines) == (3, ["refund A"])
    assert [command[:2] for command in commands(tty.text)] == [["approve", "s"], ["deny", "s"]]


def test_a_doubt_is_settled_at_the_terminal(terminal, ledger):
    killed = terminal("run", plan(pay("A", slow=True)), "--session", "s")
    killed.expect("paying 50%")  # A plugin's progress bar shows before its line has ended.
    kill_tree(killed.process.pid)
    killed.finish()
    assert killed.raw.rfind("\x1b[?25h") > killed.raw.rfind("\x1b[?25l")  # The kill left the cursor visible.

    tty = terminal("resume")
    tty.expect("Did it happen?", then="y\n")
    tty.expect("Its result:", then="receipt 9\n")
    tty.expect("\nreceipt 9")

    assert (tty.finish(), ledger.lines) == (0, ["pay A"])


def test_text_streams_without_colour_if_asked_and_ctrl_c_prints_the_command_that_resumes(
    terminal, scripts, cli, tmp_path
):
    tty = terminal("run", "stream", NO_COLOR="1")
    tty.expect("the first words")
    tty.expect("1 step", then="\x03")

    assert tty.finish() == 130
    assert not re.search(r"\x1b\[(\d+;)*[39]\d", tty.raw)
    (tmp_path / "go").touch()
    [resume] = commands(tty.text)
    assert resume[0] == "resume" and cli.json(*resume)["output"] == "stream"


def test_chat_edits_lines_and_ctrl_c_prints_the_command_that_goes_on(terminal):
    tty = terminal("chat")
    tty.expect("» ", then="ello\x01h\n")  # Ctrl-A goes to the start of the line.
    tty.expect("\nhello")
    tty.expect("» ", then="\x03")
    assert tty.finish() == 130

    again = terminal(*commands(tty.text)[0])
    again.expect("» ", then="more\n")
    again.expect("2 steps")
    again.expect("» ", then="\x04")
    again.expect("\nTo carry on")
    assert again.finish() == 0


def test_a_worker_says_what_begins_and_what_waits(scripts, cli):
    scripts.write(
        "often.py",
        """
        from logos import tool, workflow

        @tool(approval=True)
        def publish() -> None: ...

        @workflow(cron="* * * * * *")
        async def often(ctx) -> None:
            await ctx.call(publish)
        """,
    )
    worker = Terminal(scripts, "worker", "-c", "often.py")
    run, wait = until(lambda: re.search(r"(often@\S+) waits: (w\d+) approval", worker.text)).groups()

    assert f"{run} has begun" in worker.text
    assert "publish()" in cli("why", run, wait).stdout
