"""`logos plugins`, `logos doctor`, and the doctor as an agent's own tools."""

import json
import sys

import pytest
from support import ROOT
from test_cli import AGENT, CONFIG, plan

RAW = ROOT / "tests" / "servers" / "raw_plugin.py"


@pytest.fixture
def shop(scripts):
    scripts.write("shop.py", AGENT)
    scripts.write("logos.toml", CONFIG)
    return scripts


def problems(diagnosis):
    return [(found["area"], found["detail"]) for found in diagnosis["findings"] if found["status"] == "problem"]


def test_a_session_that_waits_for_a_plugin_finishes_when_it_is_added(shop, cli, ledger):
    shop.write("mail.py", "from logos import tool\n@tool(requires=['look'])\ndef mail():\n    return 'sent'")
    shop.write("logos.toml", 'model = "shop.py"\ntools = ["mail.py"]')
    [wait] = cli.json("run", plan(("mail", {})), "--session", "s")["waits"]
    assert wait["kind"] == "capability"
    assert {area for area, _ in problems(cli.json("doctor"))} == {"plugin", "session"}

    added = cli.json("plugins", "add", "raw", sys.executable, RAW)

    assert added["plugin"]["tools"] == ["look", "pay", "put"]
    assert [(result["session"], result["output"]) for result in added["resumed"]] == [("s", "sent")]
    assert cli("plugins", "remove", "raw").returncode == 0
    states = dict(line.split()[:2] for line in cli("plugins").stdout.splitlines()[1:])
    assert states == {"shop.py": "offered", "mail": "missing", "raw": "missing"}


def test_a_running_agent_is_offered_a_plugin_added_from_another_process(shop, cli):
    greeter = """
        from logos import tool
        def plugin(word, times):
            return [tool(lambda: word * times, name="greet")]
    """
    patient = """
        from logos import Reply, ToolCall, model
        from shop import hold
        @model
        def patient(messages, request):
            if "greet" not in [tool.name for tool in request.tools]:
                if messages[-1].role == "tool":
                    hold()
                return Reply(calls=[ToolCall("echo", {"text": str(len(messages))})])
            return Reply("hihi") if messages[-1].text == "hihi" else Reply(calls=[ToolCall("greet")])
    """
    shop.write("greeter.py", greeter)
    shop.write("patient.py", patient)
    running = shop.start("-m", "logos", "run", "Greet me.", "--model", "patient.py")
    assert any("→ echo" in line for line in running.stderr)

    assert cli("plugins", "add", "greeter.py", "--option", "word=hi", "--option", "times:=2").returncode == 0
    shop.write("go", "")

    err, out = running.stderr.read(), running.stdout.read()  # `communicate` would miss what has been read ahead.
    assert out == "hihi\n" and "5 tools" in err and "← greet hihi" in err


def test_check_exits_1_for_a_plugin_that_breaks_the_protocol(scripts, cli):
    good = cli.json("plugins", "check", f"{sys.executable} {RAW}")
    bad = cli("plugins", "check", "--", sys.executable, "-u", RAW, "bad name")

    assert good["ok"] and len(good["findings"]) > 5
    assert bad.returncode == 1 and "FAILED" in bad.stdout and "two words" in bad.stdout


def test_doctor_names_every_fault_at_once(shop, cli, monkeypatch, tmp_path):
    healthy = cli("doctor")
    assert healthy.returncode == 0 and "No problems." in healthy.stdout and not (tmp_path / ".logos").exists()

    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    shop.write("logos.toml", 'model = "anthropic:some-model"\ntools = ["shop.py", "bad.py"]')
    shop.write("bad.py", "import no_such_thing")
    cli.json("emit", "--create", "s", "note.made", json.dumps("x" * 3000))
    log = tmp_path / ".logos" / "log.db"
    log.chmod(0o644)
    with log.open("r+b") as file:
        file.seek(-4096, 2)
        file.write(b"\xff" * 4096)

    sick = cli("doctor", "--json")

    diagnosis = json.loads(sick.stdout)
    found = dict(problems(diagnosis)[::-1])
    assert (sick.returncode, diagnosis["ok"]) == (1, False)
    assert "ANTHROPIC_API_KEY" in found["model"] and "no_such_thing" in found["plugin"] and "damaged" in found["log"]
    assert any(fix.startswith("chmod go=") for finding in diagnosis["findings"] for fix in finding.get("fix", ()))


def test_an_agent_diagnoses_itself_and_restarts_a_plugin_under_policy(shop, cli, ledger):
    counter = """
        from logos import tool
        calls = []
        @tool(effect="read", processes=1)
        def count():
            calls.append(1)
            return len(calls)
    """
    shop.write("counter.py", counter)
    rule = """[[policy]]\nname = "own"\nwhen = "tool == 'restart_plugin' && args.name != 'counter'"\nthen = "deny" """
    shop.write("logos.toml", f'model = "shop.py"\ntools = ["counter.py", "doctor"]\n{rule}')
    count, restart = ("count", {}), lambda name: ("restart_plugin", {"name": name})
    steps = plan(count, restart("doctor"), count, restart("counter"), ("diagnose", {}), count)

    cli.json("run", steps, "--session", "s")

    events = map(json.loads, cli("show", "s", "--json").stdout.splitlines())
    finished = [e for e in events if e["type"] == "call.finished" and e["data"]["kind"] == "tool"]
    one, denied, two, restarted, diagnosis, afresh = (e["content"].get("value", e["data"]["status"]) for e in finished)
    assert (one, denied, two, restarted, afresh) == (1, "denied", 2, "counter was restarted.", 1)
    assert diagnosis["ok"] and any("counter offers 1 tool" in found["detail"] for found in diagnosis["findings"])
