import asyncio
import json
from collections import Counter

import pytest
from support import DATA, ROOT, kill_tree, until

from logos import Runtime

TAU = DATA / "tau-bench"
RUN = (ROOT / "examples/airline/run.py", TAU, "--state")
WRITES = ("book_", "cancel_", "update_", "send_")

pytestmark = pytest.mark.skipif(not TAU.is_dir(), reason="needs the tau-bench data in ../shared/data")


def load(name):
    return json.loads((TAU / name).read_bytes())


def airline(scripts, state, *flags):
    done = scripts.run(*RUN, state, *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def logged_calls(state):
    """Each session's tool calls in order, as (tool, args, status, result)."""

    async def calls(rt, session):
        events = {event.seq: event async for event in rt.events(session)}
        return [
            (e.data["name"], events[e.data["call"]].content["args"], e.data["status"], e.content)
            for e in events.values()
            if e.type == "call.finished" and e.data["kind"] == "tool"
        ]

    async def read():
        async with Runtime(f"{state}/log.db") as rt:
            return {result.session: await calls(rt, result.session) for result in await rt.sessions()}

    return asyncio.run(read())


def test_every_recorded_call_gets_its_own_recorded_result_and_every_write_can_be_undone(scripts):
    assert airline(scripts, "state") == {"done": 100, "same": 516, "renamed": 61}

    logged, dump = logged_calls("state"), airline(scripts, "state", "--dump")
    for run in load("airline-runs.json"):
        session = f"task{run['task_id']}-trial{run['trial']}"
        asked = [call["function"] for message in run["traj"] for call in message.get("tool_calls") or ()]
        answers = [message["content"] for message in run["traj"] if message["role"] == "tool"]
        for call, answer, (tool, args, status, got) in zip(asked, answers, logged[session], strict=True):
            assert (tool, args) == (call["name"], json.loads(call["arguments"]))
            ours = got["value"] if status == "ok" else f"Error: {got['error']}"
            assert ours == (answer if isinstance(ours, str) else json.loads(answer.replace("province", "state")))
        accepted = [tool for tool, _, status, _ in logged[session] if tool.startswith(WRITES) and status == "ok"]
        assert dump[session]["writes"] == len(accepted)
    assert sum(map(len, logged.values())) == 577

    assert airline(scripts, "state", "--undo") == {"undone": 100, "writes undone": 102}
    assert list(airline(scripts, "state", "--dump").values()) == [{"rows": {}, "writes": 0}] * 100


def test_killed_again_and_again_it_leaves_the_databases_of_an_unbroken_run(scripts, tmp_path):
    some = ("--runs", "16")
    tally = airline(scripts, "unbroken", *some)

    for opened in (3, 8, 11, 14):
        process = scripts.start(*RUN, "killed", *some)
        until(lambda: len(list(tmp_path.glob("killed/task*.db"))) >= opened)  # noqa: B023
        if opened % 2:
            kill_tree(process.pid)
        else:
            process.kill()  # Its tools live on, and finish their calls.

    assert airline(scripts, "killed", *some) == tally
    assert airline(scripts, "killed", "--dump") == airline(scripts, "unbroken", "--dump")


def test_an_agent_of_pydantic_ai_reaches_the_same_databases(scripts):
    some = ("--runs", "3", "--rules")
    assert airline(scripts, "theirs", *some, "--pydantic-ai") == airline(scripts, "ours", *some)
    assert airline(scripts, "theirs", "--dump") == (dump := airline(scripts, "ours", "--dump"))
    assert any(database["writes"] for database in dump.values())


def broken_rules(tool, args, reservations, flights):
    """The policy, read from wiki.md. It shares no code with the example."""
    trip = reservations.get(args.get("reservation_id"))
    if tool == "book_reservation":
        used = Counter(payment["payment_id"].rsplit("_", 1)[0] for payment in args["payment_methods"])
        if used - Counter(certificate=1, credit_card=1, gift_card=3):
            yield "payment limits"
    if tool == "cancel_reservation":
        statuses = [flights[leg["flight_number"]]["dates"][leg["date"]]["status"] for leg in trip["flights"]]
        if "landed" in statuses or "flying" in statuses:
            yield "partly flown"
        recent = trip["created_at"] >= "2024-05-14T15:00:00"
        if not (recent or "cancelled" in statuses or trip["cabin"] == "business" or trip["insurance"] == "yes"):
            yield "no grounds"
    if tool == "update_reservation_flights":
        old, new = (sorted(leg["date"] + leg["flight_number"] for leg in x["flights"]) for x in (trip, args))
        if trip["cabin"] == "basic_economy" and old != new:
            yield "basic economy"
        if args["payment_id"].rsplit("_", 1)[0] == "certificate":
            yield "change by certificate"


def test_the_rules_stop_every_write_that_breaks_one_and_no_other_call(scripts):
    tally = airline(scripts, "state", "--rules")

    original, flights = load("airline/reservations.json"), load("airline/flights.json")
    dump, broken, stopped = airline(scripts, "state", "--dump"), Counter(), 0
    for session, calls in logged_calls("state").items():
        reservations, accepted = dict(original), 0
        for tool, args, status, got in calls:
            rules = list(broken_rules(tool, args, reservations, flights))
            assert (status == "denied") == bool(rules), (session, tool, args, rules)
            broken.update(rules)
            stopped += bool(rules)
            if tool.startswith(WRITES) and status == "ok":
                accepted += 1
                if tool != "send_certificate":  # The others return the reservation as it now stands.
                    reservations[got["value"]["reservation_id"]] = got["value"]
        changed = {f"reservation/{id}": trip for id, trip in reservations.items() if trip != original.get(id)}
        assert {id: row for id, row in dump[session]["rows"].items() if not id.startswith("user/")} == changed
        assert dump[session]["writes"] == accepted

    assert len(broken) == 5  # Each rule had something to stop.
    assert (tally["done"], tally["denied"]) == (100, stopped)
