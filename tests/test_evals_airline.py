"""Evaluations on the recorded airline runs: the first few, or with AIRLINE_RUNS=100, all of them."""

import json
import os

import pytest
from support import DATA, ROOT

from logos import Agent, Call, Runtime, ToolCall, model

TAU, RUNS = DATA / "tau-bench", int(os.environ.get("AIRLINE_RUNS", 8))
pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(not TAU.is_dir(), reason="needs the tau-bench data in ../shared/data"),
]


async def test_the_recorded_policy_passes_and_a_changed_write_is_flagged_exactly_where_it_is(
    scripts, tmp_path, monkeypatch
):
    assert scripts.run(ROOT / "examples/airline/run.py", TAU, "--state", "state", "--runs", RUNS).returncode == 0
    monkeypatch.syspath_prepend(ROOT / "examples/airline")
    from bookings import BOOKINGS
    from lookups import LOOKUPS
    from recordings import recorded

    @model
    def generous(messages, call: Call):
        reply = recorded(messages, call)
        more = {"nonfree_baggages": 9}
        reply.calls = [
            ToolCall(c.name, c.args | more) if c.name == "update_reservation_baggages" else c for c in reply.calls
        ]
        return reply

    def databases():
        return {path.name: path.read_bytes() for path in tmp_path.glob("state/task*")}

    runs = {
        f"task{run['task_id']}-trial{run['trial']}": run
        for run in json.loads((TAU / "airline-runs.json").read_bytes())[:RUNS]
    }
    with_bags = {
        name for name, run in runs.items() if any(m.get("name") == "update_reservation_baggages" for m in run["traj"])
    }
    before = databases()
    async with Runtime("state/log.db") as rt:
        for name, run in runs.items():
            await rt.feedback(name, run["reward"])
        found = await rt.history.evaluate([Agent(model=one, tools=LOOKUPS + BOOKINGS) for one in (recorded, generous)])

    same, changed = found.candidates
    assert (len(found.cases), same.rate) == (RUNS, 1)
    assert set(changed.worse) == with_bags != set() and not changed.better
    assert {call.tool for case in found.cases for call in case.runs[1][0].added} == {"update_reservation_baggages"}
    assert {case.case for case in found.cases if case.feedback == "good"} == {
        name for name in runs if runs[name]["reward"]
    }
    assert databases() == before and len(before) > RUNS // 2
