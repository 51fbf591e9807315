"""`logos plugins`, `logos doctor`, and the doctor as an agent's own tools."""

import json
import sys

import pytest
from support import ROOT, until
from test_cli import AGENT, CONFIG, pay, plan

RAW = ROOT / "tests" / "servers" / "raw_plugin.py"


@pytest.fixture
def shop(scripts):
    scripts.write("shop.py", AGENT)
    scripts.write("logos.toml", CONFIG)
    return scripts


def problems(diagnosis):
    return [(found["area"], found["detail"]) for found in diagnosis["findings"] if found["status"] == "problem"]


def test_a_session_that_waits_for_a_plugin_finishes_when_it_is_added(shop, ledger):
    shop.write("mail.py", "from logos import tool\n@tool(requires=['look'])\ndef mail():\n    return 'sent'")
    shop.write("logos.toml", 'model = "shop.py"\ntools = ["mail.py"]')
    [wait] = shop.json("run", plan(("mail", {})), "--session", "s")["waits"]
    assert wait["kind"] == "capability"
    assert {area for area, _ in problems(shop.json("doctor"))} == {"plugin", "session"}

    added = shop.json("plugins", "add", "raw", sys.executable, RAW)

    assert added["plugin"]["tools"] == ["look", "pay", "put"]
    assert [(result["session"], result["output"]) for result in added["resumed"]] == [("s", "sent")]
    assert shop.logos("plugins", "remove", "raw").returncode == 0
    states = dict(line.split()[:2] for line in shop.logos("plugins").stdout.splitlines()[1:])
    assert states == {"shop.py": "offered", "mail": "missing", "raw": "missing"}


def test_a_running_agent_is_offered_a_plugin_added_from_another_process(shop, ledger, tmp_path):
    greeter = """
        from logos import tool
        def plugin(word, times):
            return [tool(lambda: word * times, name="greet")]
    """
    shop.write("greeter.py", greeter)
    running = shop.start("-m", "logos", "run", plan(pay("A", slow=True), ("greet", {})))
    until(lambda: ledger.lines)

    assert shop.logos("plugins", "add", "greeter.py", "--option", "word=hi", "--option", "times:=2").returncode == 0

    while "4 tools" not in (line := running.stderr.readline()) and line:
        pass
    shop.logos("ls")  # More than the moment that it takes to notice.
    (tmp_path / "go").touch()
    assert running.communicate()[0] == "hihi\n"


def test_check_exits_1_for_a_plugin_that_breaks_the_protocol(scripts):
    good = scripts.json("plugins", "check", f"{sys.executable} {RAW}")
    bad = scripts.logos("plugins", "check", "--", sys.executable, "-u", RAW, "bad name")

    assert good["ok"] and len(good["findings"]) > 5
    assert bad.returncode == 1 and "FAILED" in bad.stdout and "two words" in bad.stdout


def test_doctor_names_every_fault_at_once(shop, monkeypatch, tmp_path):
    healthy = shop.logos("doctor")
    assert healthy.returncode == 0 and "No problems." in healthy.stdout and not (tmp_path / ".logos").exists()

    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    shop.write("logos.toml", 'model = "anthropic:some-model"\ntools = ["shop.py", "bad.py"]')
    shop.write("bad.py", "import no_such_thing")
    shop.json("emit", "s", "note.made", json.dumps("x" * 3000))
    log = tmp_path / ".logos" / "log.db"
    log.chmod(0o644)
    with log.open("r+b") as file:
        file.seek(-4096, 2)
        file.write(b"\xff" * 4096)

    sick = shop.logos("doctor", "--json")

    diagnosis = json.loads(sick.stdout)
    found = dict(problems(diagnosis)[::-1])
    assert (sick.returncode, diagnosis["ok"]) == (1, False)
    assert "ANTHROPIC_API_KEY" in found["model"] and "no_such_thing" in found["plugin"] and "damaged" in found["log"]
    assert any(fix.startswith("chmod go=") for finding in diagnosis["findings"] for fix in finding.get("fix", ()))


def test_an_agent_diagnoses_itself_and_restarts_a_plugin_under_policy(shop, ledger):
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

    shop.json("run", steps, "--session", "s")

    events = map(json.loads, shop.logos("show", "s", "--json").stdout.splitlines())
    finished = [e for e in events if e["type"] == "call.finished" and e["data"]["kind"] == "tool"]
    one, denied, two, restarted, diagnosis, afresh = (e["content"].get("value", e["data"]["status"]) for e in finished)
    assert (one, denied, two, restarted, afresh) == (1, "denied", 2, "counter was restarted.", 1)
    assert diagnosis["ok"] and any("counter offers 1 tool" in found["detail"] for found in diagnosis["findings"])
