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
