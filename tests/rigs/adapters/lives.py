"""Imports a framework's file once, and forks a life of it for each line of its input.

The file has `async def run(s, url, pay, prompt)`, which runs an agent inside the session `s` and returns its answer.
The agent's model is OpenAI's, at `url`, and its tool is the plain function `pay`. A file for another engine than Logos
has `def life(url, pay, prompt)`, and keeps its state in the working folder.
"""

import asyncio
import contextlib
import gc
import http.client
import importlib
import json
import os
import runpy
import select
import signal
import sys
import time
import traceback

PATIENCE = 120
PROMPT = "Pay the open orders."


def bank(job, action, order):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", job["bank"])) as connection:
        connection.request("POST", f"/{action}/{order}")
        return connection.getresponse().read().decode()


async def on_logos(run, job, pay):
    """A payment in doubt is looked up in the bank: by its probe, or else by someone who then closes the wait."""
    import logos

    described = logos.external("pay")
    if job["probe"]:
        described.probe(lambda order: bank(job, "find", order) or logos.NOT_DONE)
    async with logos.Runtime("logos.db") as rt:
        while True:
            try:
                async with rt.session("job", tools=[described]) as s:
                    return await run(s, job["url"], pay, PROMPT)
            except logos.Suspended as suspended:
                for wait in (wait for wait in suspended.waits if wait.kind == "doubt"):
                    found = bank(job, "find", wait.args["order"])
                    await rt.settle("job", wait.id, **{"done": found} if found else {"not_done": True})


def live(framework, job):
    def pay(order: str) -> str:
        """Pay for an order."""
        receipt = bank(job, "pay", order)
        time.sleep(job["latency"])  # The bank's answer is on its way.
        return receipt

    os.chdir(job["folder"])
    if "life" in framework:
        return framework["life"](job["url"], pay, PROMPT)
    return asyncio.run(on_logos(framework["run"], job, pay))


def fork(framework, job):
    """What the life returned or raised, or None if it was killed first."""
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        os.setpgid(0, 0)
        os.dup2(2, 1)
        try:
            end = {"answer": live(framework, job), "modules": list(sys.modules)}
        except BaseException:
            end = {"error": traceback.format_exc()}
        with open(writing, "w") as pipe:
            json.dump(end, pipe)
        os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        said = select.select([pipe], [], [], job["kill_after"] or PATIENCE)[0] and pipe.read()
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError):
            kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    return json.loads(said) if said else None


def main(path):
    framework = runpy.run_path(path)
    for line in sys.stdin:
        end = fork(framework, json.loads(line))
        for name in (end or {}).pop("modules", ()):  # So that later lives do not spend their time on imports.
            with contextlib.suppress(Exception):
                importlib.import_module(name)
        gc.freeze()
        print(json.dumps(end), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
