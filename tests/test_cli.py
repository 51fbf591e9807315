"""The command line, with no terminal."""

import json
import os
import shlex
import signal
import subprocess
import sys

import pytest
from support import family, is_alive, kill_tree, until

from logos import Agent, Reply, ToolCall, model

# The model's prompt is its plan: a JSON list of [tool, args], or else words to repeat. It answers with the last result.
AGENT = '''
import json, os, time
from logos import Call, Reply, ToolCall, ToolError, model, tool

def note(line):
    with open("ledger", "a") as file:
        file.write(line + "\\n")

@model(price=(1000, 1000))
def planner(messages, call: Call):
    start = max(n for n, message in enumerate(messages) if message.role == "user")
    said, results = messages[start], [m.text for m in messages[start:] if m.role == "tool"]
    plan = json.loads(said.text) if said.text.startswith("[[") else []
    if len(results) < len(plan):
        return Reply(calls=[ToolCall(*plan[len(results)])])
    if said.text == "stream":
        call.stream("the first words")
        hold()
    return Reply(text=results[-1] if results else said.text + " with a picture" * (len(said.parts) - 1))

def hold():
    while not os.path.exists("go"):
        time.sleep(0.01)

@tool
def pay(order: str, slow: bool = False) -> str:
    """Pay."""
    note(f"pay {order}")
    if slow:
        print("\\rpaying 50%", end="", flush=True)
        hold()
    return f"paid {order}"

@pay.undo
def unpay(order: str):
    if os.path.exists("closed"):
        raise ToolError("The bank is closed.")
    note(f"unpay {order}")

@tool(approval=True)
def refund(order: str) -> str:
    """Refund."""
    note(f"refund {order}")
    return f"refunded {order}"

@refund.rehearse
def preview(order: str):
    return f"-paid {order}\\n+refunded {order}"

@tool(effect="read")
def echo(call: Call, text: str = ""):
    """Echo."""
    print(text)
    return text or dict(call.vars)
'''
CONFIG = 'name = "shop"\nmodel = "shop.py"\ntools = ["shop.py", "ask_user"]\n'
HOSTILE = "[bold red]x[/nothing] \x1b]0;title\x07 \x1b[2J \x9b31m \u202e"


@pytest.fixture
def shop(scripts):
    scripts.write("shop.py", AGENT)
    scripts.write("logos.toml", CONFIG)
    return scripts


def plan(*calls):
    return json.dumps(calls)


def pay(order, **more):
    return "pay", {"order": order, **more}


def refund(order):
    return "refund", {"order": order}


def commands(text):
    """The commands that Logos printed, as a shell would split them."""
    return [shlex.split(line)[1:] for line in text.splitlines() if line.strip().startswith("logos ")]


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_the_answer_alone_goes_to_stdout_and_a_named_run_is_safe_to_repeat(shop, cli, ledger):
    first, again = (logos("run", plan(pay("A7")), "--session", "s") for logos in (shop.logos, cli))

    assert [(done.returncode, done.stdout) for done in (first, again)] == [(0, "paid A7\n")] * 2
    assert ledger.lines == ["pay A7"]
    assert '→ pay(order="A7")' in first.stderr and "done · 2 steps" in first.stderr and "$0." in first.stderr
    assert "\x1b" not in first.stderr

    sent = cli.json("send", "s", "- a list item")
    assert (sent["session"], sent["status"], sent["output"], sent["waits"]) == ("s", "done", "- a list item", [])
    assert sent["usage"].keys() == {"steps", "tokens", "usd", "unpriced"} and sent["usage"]["steps"] == 3
    assert [event["seq"] for event in lines(cli("show", "s", "--json").stdout)] == [*range(1, sent["seq"] + 1)]


def test_flags_bring_the_prompt_from_stdin_with_pictures_and_vars(shop, cli, tmp_path):
    (tmp_path / "logos.toml").unlink()
    (tmp_path / "dot.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    (tmp_path / "prompt").write_text("héllo\r\n", encoding="utf-16")
    flags = "--model", "shop.py:planner", "--tools", "shop.py", "--tools", "files", "--session", "s"
    with (tmp_path / "prompt").open() as prompt:
        result = shop.json("run", "-", *flags, "--image", "dot.png", "--var", "a=b=7", "--var", "n:=7", stdin=prompt)

    assert result["output"] == "héllo with a picture"
    assert json.loads(cli.json("send", "s", plan(("echo", {})))["output"]) == {"a": "b=7", "n": 7}


def test_the_printed_command_approves_from_another_process_and_folder(shop, cli, ledger, tmp_path):
    log = tmp_path / "my logs" / "it's.db"
    waiting = cli("run", plan(refund("A7")), "--session=-a $(b) 'c'", "--log", log)
    assert (waiting.returncode, waiting.stdout, ledger.lines) == (3, "", [])
    assert "+refunded A7" in waiting.stderr

    approve, _ = commands(waiting.stderr)
    done = shop.logos(*approve, cwd=log.parent, env=os.environ | {"LOGNAME": "ada"})

    assert (done.returncode, done.stdout, ledger.lines) == (0, "refunded A7\n", ["refund A7"])
    assert "approved by ada" in done.stderr


def test_each_kind_of_wait_is_closed_by_its_command(shop, cli, ledger):
    shop.write("logos.toml", CONFIG + "[budget]\nsteps = 2")
    question = "ask_user", {"question": "Which order?"}
    [wait] = cli.json("run", plan(refund("A7"), question), "--session", "s")["waits"]
    assert (wait["kind"], wait["tool"], wait["args"]) == ("approval", "refund", {"order": "A7"})

    denied = cli("deny", "s", wait["id"], "--by", "bo", "--note", "too late")
    assert denied.returncode == 3 and "denied by bo  too late" in denied.stderr and "Which order?" in denied.stderr
    assert [wait["kind"] for wait in cli.json("answer", "s", "B8")["waits"]] == ["budget"]
    assert cli.json("approve", "s", "--amount", "1")["output"] == "B8"
    assert ledger.lines == []


@pytest.mark.parametrize(
    ("start", "again"),
    [(("-m", "logos", "run", "Pay.", "--model", "job.py"), ("-m", "logos", "resume")), (["job.py"], ["job.py"])],
    ids=["by resume", "by running the script again"],
)
def test_a_session_killed_during_a_model_call_is_finished_and_repeats_no_completed_call(shop, ledger, start, again):
    job = """
        from logos import Agent, Reply, ToolCall, model
        from shop import hold, note, pay

        @model
        def thinker(messages):
            if messages[-1].role == "user":
                note("model: call")
                return Reply(calls=[ToolCall("pay", {"order": "A7"})])
            note("model: answer")
            hold()
            return Reply(f"I {messages[-1].text}.")

        if __name__ == "__main__":
            print(Agent(model=thinker, tools=[pay]).run("Pay.", session="s").output)
    """
    shop.write("job.py", job)
    running = shop.start(*start)
    until(lambda: "model: answer" in ledger.lines)
    kill_tree(running.pid)
    shop.write("go", "")

    done = shop.run(*again)

    assert (done.returncode, done.stdout) == (0, "I paid A7.\n")
    assert ledger.lines == ["model: call", "pay A7", "model: answer", "model: answer"]


def test_resume_takes_every_unfinished_session_and_lists_those_it_cannot(shop, cli, ledger, tmp_path):
    shop.write("other.toml", CONFIG)
    flags = {"doubt": (), "broken": ("-c", "other.toml"), "owned": ()}
    running = {
        name: shop.start("-m", "logos", "run", plan(pay(name, slow=True)), "--session", name, *more)
        for name, more in flags.items()
    }
    until(lambda: len(ledger.lines) == 3)
    kill_tree(running["doubt"].pid)
    kill_tree(running["broken"].pid)
    shop.write("other.toml", "modle = 1")

    diagnosis = cli.json("doctor")
    resumed = cli("resume", "--json")

    assert {fix for finding in diagnosis["findings"] for fix in finding.get("fix", ())} == {
        "logos resume doubt",
        "logos resume broken",
    }
    results = {result["session"]: result for result in lines(resumed.stdout)}
    assert (resumed.returncode, results.keys()) == (1, {"doubt", "broken"})
    assert "modle" in results["broken"]["error"] and "owned is being run by another process" in resumed.stderr
    happened, _ = commands(resumed.stderr)
    assert cli.json(*happened[:-1], "12.50")["output"] == "12.50"

    follower = shop.start("-m", "logos", "show", "owned", "--follow")
    assert "session owned" in follower.stdout.readline()
    assert cli("cancel", "owned").returncode == 0
    assert (running["owned"].wait(), follower.wait()) == (1, 0)
    assert "cancelled by" in follower.stdout.read()
    assert len(ledger.lines) == 3

    assert [found["session"] for found in cli.json("ls", "--status", "running")] == ["broken"]


def test_undo_lists_its_plan_and_reports_an_inverse_that_fails(shop, cli, ledger, tmp_path):
    cli.json("run", plan(pay("A"), pay("B")), "--session", "s")
    second, _ = cli.json("undo", "s", "--dry-run")["undo"]["undone"]
    assert ledger.lines == ["pay A", "pay B"]

    done = cli("undo", "s", "--to", second["seq"] - 1)
    assert done.returncode == 0 and done.stdout.startswith('undone: pay(order="B")')

    (tmp_path / "closed").touch()
    failed = cli("undo", "s")
    assert failed.returncode == 1 and 'not undone: pay(order="A")' in failed.stdout and "closed" in failed.stderr
    assert ledger.lines == ["pay A", "pay B", "unpay B"]


def test_the_last_line_of_an_undo_says_that_an_effect_stands(shop, cli):
    cli.json("run", plan(pay("A"), ["refund", {"order": "B"}]), "--session", "s")
    cli.json("approve", "s")

    assert cli("undo", "s").stderr.splitlines()[-1].startswith("undone, but for 1 effect · ")


def test_sigterm_prints_the_command_that_resumes_and_leaves_no_process(shop, cli, ledger, tmp_path):
    running = shop.start("-m", "logos", "run", plan(pay("A7", slow=True)), "--log", "my.db")
    until(lambda: ledger.lines)
    processes = family(running.pid)
    running.send_signal(signal.SIGTERM)
    assert any("Giving open calls a few seconds" in line for line in running.stderr)
    (tmp_path / "go").touch()
    _, err = running.communicate()
    until(lambda: not any(is_alive(process.pid) for process in processes))

    [resume] = commands(err)
    assert running.returncode == 143 and "Traceback" not in err
    assert (cli.json(*resume)["output"], ledger.lines) == ("paid A7", ["pay A7"])


@pytest.mark.parametrize("module", ["cyclopts", "stuck"])
def test_ctrl_c_during_start_up_prints_the_same_command_again(shop, ledger, module):
    # The first is imported by the command line itself, and the second by a plugin's host.
    shop.write(f"{module}.py", "import time\nopen('ledger', 'w').write('loading')\ntime.sleep(100)")
    args = ["run", "Do it.", "--tools", f"{module}.py"]
    running = shop.start("-m", "logos", *args)
    until(lambda: ledger.lines)
    processes = family(running.pid)
    running.send_signal(signal.SIGINT)
    _, err = running.communicate()

    assert (running.returncode, commands(err)) == (130, [args]) and "Traceback" not in err
    until(lambda: not any(is_alive(process.pid) for process in processes))


def test_what_models_and_tools_write_stays_text(shop, cli):
    ran = cli("run", plan((HOSTILE, {}), ("echo", {"text": HOSTILE})), "--session", "[/red]")
    assert "→ [no such tool]()" in ran.stderr
    outputs = [ran, cli("show", "[/red]", "--full"), cli("ls"), cli("ls", "--json")]

    for done in outputs:
        assert "[bold red]x[/nothing]" in done.stdout and "[/red]" in done.stdout + done.stderr
        assert not {"\x1b", "\x07", "\x9b", "\u202e"} & set(done.stdout + done.stderr)
    assert json.loads(outputs[-1].stdout)[0]["output"] == HOSTILE


@pytest.mark.parametrize(
    ("files", "args", "cause"),
    [
        ({}, "run hi --model gpt", "'gpt' is not a model"),
        ({}, "run hi --model openai:gpt-5", "OPENAI_API_KEY"),
        ({}, "run hi --model shop.py:planer", "Did you mean 'planner'?"),
        ({"logos.toml": 'modle = "local"'}, "run hi", "Did you mean 'model'?"),
        ({"bad.py": "\nimport no_such_thing"}, "run hi --tools bad.py", "bad.py, line 2"),
        ({"notes.txt": "Dear diary, " * 20}, "run hi --log notes.txt", "not a Logos log"),
        ({}, "run --sesion", "Unknown option: --sesion"),
        ({}, "run do it", "needs quotes"),
        ({}, "run hi --var user", "KEY=TEXT"),
        ({}, "emit s door.opened {open}", "is not JSON"),
        ({}, "approve s", "There is no log"),
    ],
)
def test_bad_input_gets_a_short_error_that_names_the_cause(shop, cli, monkeypatch, files, args, cause):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    for name, text in files.items():
        shop.write(name, text)

    done = cli(*args.split(), "--json")

    assert done.returncode == 2 and cause in json.loads(done.stdout)["error"]
    assert done.stderr.count("\n") == 1 and cause in done.stderr


def test_looking_makes_no_log_and_loads_no_heavy_library(shop, tmp_path):
    for args, unwanted in (("--help", {"asyncio", "msgspec"}), ("ls", set())):
        done = shop.run("-X", "importtime", "-m", "logos", args)
        loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}

        assert done.returncode == 0 and "cyclopts" in loaded
        assert not loaded & {*unwanted, "pydantic", "pydantic_ai", "openai", "anthropic", "onnxruntime", "numpy", "mcp"}
    assert not (tmp_path / ".logos").exists()


def test_emit_takes_json_once_for_each_key_and_ls_lists_the_newest_first(shop, cli):
    shop.write("event.json", '{"door": "back"}')
    cli.json("emit", "--create", "old", "door.opened", "--file", "event.json", "--key", "k")
    cli.json("emit", "--create", "new", "door.opened")
    cli.json("emit", "--create", "old", "door.opened", '{"door": "front"}', "--key", "k")

    assert [event["content"] for event in lines(cli("show", "old", "--json").stdout)[1:]] == [{"door": "back"}]
    listing = cli("ls", "--limit", "1")
    assert [line.split()[0] for line in listing.stdout.splitlines()] == ["SESSION", "new"]
    assert "--limit 0" in listing.stderr


def test_a_broken_pipe_is_quiet_and_stops_no_work(shop, ledger):
    reader, writer = os.pipe()
    os.close(reader)
    ran = shop.logos("run", plan(pay("A7")), "--session", "s", stderr=writer)
    shown = shop.logos("show", "s", stdout=writer)
    os.close(writer)

    assert (ran.returncode, ran.stdout, ledger.lines) == (0, "paid A7\n", ["pay A7"])
    assert (shown.returncode, shown.stderr) == (141, "")


def test_chat_takes_a_turn_for_each_line(shop):
    chatting = shop.start("-m", "logos", "chat", "--json", stdin=subprocess.PIPE)
    out, _ = chatting.communicate("one\n\ntwo\\\nlines\n/exit\nnever\n")

    first, second = lines(out)
    assert (chatting.returncode, first["output"], second["output"]) == (0, "one", "two\nlines")
    assert first["session"] == second["session"]


def test_chat_reads_a_file_of_messages_however_it_was_saved(shop, cli, tmp_path, monkeypatch):
    (tmp_path / "said").write_bytes("héllo\rZoë\r".encode("utf-16"))
    with (tmp_path / "said").open() as said:
        monkeypatch.setattr("sys.stdin", said)
        assert [turn["output"] for turn in lines(cli("chat", "--json").stdout)] == ["héllo", "Zoë"]


def test_a_cost_that_leaves_out_a_model_with_no_price_says_at_least():
    @model(price=(1000, 1000))
    def dear(messages):
        return "Done." if messages[-1].role == "tool" else Reply(calls=[ToolCall("helper", {"task": "Help."})])

    helper = Agent("helper", model=lambda messages: "Helped.")

    assert Agent(model=dear, agents=[helper]).run("Go.", session="s").usage.unpriced == 1
    for words in ["ls"], ["show", "s"], ["stats", "s"]:
        assert "at least $" in subprocess.check_output([sys.executable, "-m", "logos", *words], text=True)
