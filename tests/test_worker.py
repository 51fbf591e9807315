"""`logos worker`, as a real process."""

import json
import signal

from support import until

APP = """
    import os, time
    from logos import Agent, behavior, tool, workflow

    @tool
    def note(text: str) -> None:
        with open("ledger", "a") as file:
            file.write(f"{text}\\n")
        while text == "slow" and not os.path.exists("go"):
            time.sleep(0.01)

    @workflow
    async def errand(ctx) -> str:
        await ctx.wait_for("begin")
        await ctx.call(note, {"text": "slow"})
        await ctx.call(note, {"text": "after"})
        return "Done."

    @behavior(on="motion")
    async def arm(event, ctx):
        ctx.timer("off", 0.3)

    @behavior(timer="off")
    async def off(event, ctx):
        await ctx.call(note, {"text": "off"})

    home = Agent("home", model=[], behaviors=[arm, off])
"""


def start(scripts, *options):
    worker = scripts.start("-m", "logos", "worker", "--json", *options)
    line = worker.stdout.readline()
    assert line, worker.stderr.read()
    return worker, json.loads(line)["agents"]


def post(scripts, session, type):
    """An event in the inbox, with nobody to take it up."""
    from logos.runtime import inputs
    from logos.store import open_store

    store = open_store(None)
    with store.transaction():
        store.deliver(inputs.creation(session, {}))
        store.deliver(inputs.outside(session, type, None, None))
    store.close()


def test_sigterm_lets_an_open_call_finish_and_leaves_the_rest_to_the_next_worker(scripts, ledger):
    scripts.write("app.py", APP)
    assert scripts.json("run", "{}", "-c", "app.py:errand", "--session", "s")["status"] == "waiting"
    worker, agents = start(scripts, "-c", "app.py")
    assert agents == ["errand", "home"]
    post(scripts, "s", "begin")
    until(lambda: ledger.lines)
    worker.send_signal(signal.SIGTERM)
    until(lambda: "1 open call" in worker.stderr.readline())
    scripts.write("go", "")
    assert (worker.wait(), ledger.lines) == (0, ["slow"])
    last = json.loads(scripts.logos("show", "s", "--json").stdout.splitlines()[-1])
    assert (last["type"], last["data"]["name"], last["data"]["status"]) == ("call.finished", "note", "ok")

    assert start(scripts)[1] == []  # It finds the agent's file in the log.
    until(lambda: len(ledger.lines) == 2)
    assert ledger.lines == ["slow", "after"]


def test_a_timer_set_by_one_command_is_fired_by_the_worker(scripts, ledger):
    scripts.write("app.py", APP.replace("0.3", "1"))
    assert scripts.json("emit", "hall", "motion", "-c", "app.py:home")["status"] == "done"
    start(scripts)
    assert until(lambda: ledger.lines) == ["off"]


def test_it_says_what_ends_without_a_terminal_too(scripts):
    scripts.write("app.py", APP)
    assert scripts.json("run", "{}", "-c", "app.py:errand", "--session", "s")["status"] == "waiting"
    scripts.write("go", "")
    worker = scripts.start("-m", "logos", "worker", "-c", "app.py")
    post(scripts, "s", "begin")

    assert "s has ended: done\n" in iter(worker.stderr.readline, "")


def test_a_sensor_publishes_events_that_a_behavior_reacts_to_once_across_restarts(scripts, ledger):
    scripts.write(
        "door.py",
        """
        import os
        from logos import behavior, tool

        @tool
        def chime(visit: int) -> None:
            with open("ledger", "a") as file:
                file.write(f"{visit}\\n")

        @behavior(on="door.opened")
        async def greet(event, ctx):
            await ctx.call(chime, {"visit": event.content})

        async def plugin(port):
            port.declare(sensor=True)
            for visit in range(int(os.environ["VISITS"])):
                port.publish("home", "door.opened", visit, key=f"visit {visit}")
            yield [chime, greet]
    """,
    )
    for visits in (2, 3):
        scripts.write("logos.toml", f'model = []\n[plugins."door.py"]\nenv.VISITS = "{visits}"')
        worker, _ = start(scripts)
        until(lambda: len(ledger.lines) >= visits)  # noqa: B023
        worker.terminate()
        assert worker.wait() == 0
    assert ledger.lines == ["0", "1", "2"]


def test_a_worker_that_knows_a_schedule_only_from_the_log_starts_its_runs(scripts, ledger):
    scripts.write("app.py", APP)
    scripts.write(
        "often.py",
        """
        from app import note
        from logos import workflow

        @workflow(cron="* * * * * *")
        async def often(ctx) -> None:
            await ctx.call(note, {"text": ctx.session})
        """,
    )
    first, _ = start(scripts, "-c", "often.py:often")
    first.send_signal(signal.SIGTERM)
    assert first.wait() == 0
    before = len(ledger.lines)

    start(scripts)
    until(lambda: len(ledger.lines) >= before + 2)

    assert len(set(lines := ledger.lines)) == len(lines) and all(line.startswith("often@20") for line in lines)
