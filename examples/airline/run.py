"""Play 100 recorded airline conversations through Logos. Kill it at any instant, and run it again."""

import argparse
import asyncio
import hashlib
import json
import sys
from collections import Counter
from pathlib import Path

import database
from bookings import BOOKINGS
from lookups import LOOKUPS
from recordings import compare, recorded, recordings, said
from rules import CHECKS, POLICY

from logos import Agent, LogosError, Runtime

AT_ONCE = 8


def airline(options):
    instructions = Path(options.data, "airline", "wiki.md").read_text(encoding="utf-8")
    rules = {"policy": POLICY, "checks": CHECKS} if options.rules else {}
    if options.pydantic_ai:
        import on_pydantic_ai

        return on_pydantic_ai.entry(instructions, **rules)
    return Agent("airline", model=recorded, instructions=instructions, tools=LOOKUPS + BOOKINGS, **rules)


async def play(rt, agent, session, vars):
    """Say the user's lines. There is no recovery code: a line whose key the log already has is dropped."""
    recording = recordings(vars["data"])[session]
    for turn, line in enumerate(said("user", recording)):
        handle = await rt.start(agent, line["content"], session=session, vars=vars, key=f"turn-{turn}")
        if (result := await handle.result()).status != "done":
            return Counter([result.status])
    results = [e async for e in rt.events(session) if e.type == "call.finished" and e.data["kind"] == "tool"]
    return Counter(["done", *map(compare, results, said("tool", recording))])


async def undo(rt, session):
    result = await rt.undo(session)
    return Counter([result.status, *(f"writes {how}" for how, writes in result.undo.items() for _ in writes)])


async def drive(options, sessions):
    agent, room = airline(options), asyncio.Semaphore(AT_ONCE)

    async def one(session):
        async with room:
            return await (undo(rt, session) if options.undo else play(rt, agent, session, sessions[session]))

    async with Runtime(options.state / "log.db", agents=[agent]) as rt:
        begun = {result.session for result in await rt.sessions()}
        work = [one(session) for session in sessions if session in begun or not options.undo]
        return sum(await asyncio.gather(*work), Counter())


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the tau-bench folder, which has airline-runs.json")
    parser.add_argument("--state", type=Path, default=".logos/airline", help="for the log and the databases")
    parser.add_argument("--runs", type=int, default=100, help="take only the first so many runs")
    parser.add_argument("--rules", action="store_true", help="enforce five rules of the airline's policy")
    parser.add_argument("--pydantic-ai", action="store_true", help="let an agent of Pydantic AI play them")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--undo", action="store_true", help="take back every session's writes")
    action.add_argument("--dump", action="store_true", help="print what has changed in each database")
    action.add_argument("--hash", action="store_true", help="print a hash of that")
    options = parser.parse_args()
    if not (options.data / "airline-runs.json").is_file():
        parser.error(f"{options.data} has no airline-runs.json. See README.md for what it should hold.")
    if options.runs < 1:
        parser.error("--runs must be at least 1.")
    return options


def main():
    options = arguments()
    data, state = str(options.data.resolve()), options.state.resolve()
    # `vars` is how a session's tools find their database. The model never sees it.
    sessions = {
        name: {"data": data, "database": str(state / f"{name}.db")} for name in list(recordings(data))[: options.runs]
    }
    if options.dump or options.hash:
        dump = json.dumps({name: database.dump(vars) for name, vars in sessions.items()}, sort_keys=True)
        print(dump if options.dump else hashlib.sha256(dump.encode()).hexdigest())
        return 0
    state.mkdir(parents=True, exist_ok=True)
    tally = asyncio.run(drive(options, sessions))
    print(json.dumps(tally, sort_keys=True))
    expected = {"done", "same", "renamed", "undone", "writes undone"}
    if options.rules:  # Once a write is stopped, later results need not match the recording.
        expected |= {"denied", "different"}
    return 0 if tally.keys() <= expected else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except LogosError as error:
        sys.exit(str(error))
