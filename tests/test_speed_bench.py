"""The speed benchmark makes Logos do the work that it reports. Nothing here is timed."""

import sys
from contextlib import closing

import pytest
from support import ROOT

from logos.store import open_store

sys.path.insert(0, str(ROOT))

from bench.speed.environments import BenchError
from bench.speed.launch import Trial


def logged(trial, type):
    with closing(open_store(trial.store / "log.db")) as store:
        return store.read("s0", types=[type])


@pytest.mark.parametrize("isolation", ["inline", "process"])
def test_each_step_is_a_logged_write_with_the_model_and_the_tool_where_it_says(tmp_path, isolation):
    trial = Trial(sys.executable, "logos_loop", tmp_path, steps=4, sessions=2, isolation=isolation)

    assert trial.verify() == 8
    models, tools = ({call.pid for call in trial.calls()[first::2]} for first in (0, 1))
    if isolation == "inline":
        assert models == tools == {trial.report["pid"]}
    else:
        assert models.isdisjoint(tools) and trial.report["pid"] not in models | tools
    assert all(trial.report["ready"] < call.time < trial.report["ended"] for call in trial.calls())
    results = [event for event in logged(trial, "call.finished") if event.data["kind"] == "tool"]
    assert [(event.data["effect"], len(event.content["value"])) for event in results] == [("write", 1024)] * 4

    recorded = Trial(sys.executable, "logos_loop", tmp_path, steps=4, sessions=2)  # It only returns the old answers.
    with pytest.raises(BenchError, match="did not make each"):
        recorded.verify()


def test_a_resume_repeats_only_the_model_call_and_none_of_it_precedes_the_clock(tmp_path):
    crashed = Trial(sys.executable, "logos_loop", tmp_path, steps=3, mode="crash")
    assert len(crashed.calls()) == 7 and not logged(crashed, "turn.ended")

    resumed = Trial(sys.executable, "logos_loop", tmp_path, steps=3, mode="resume-when-ready")

    [noticed] = logged(resumed, "call.lost")
    assert resumed.report["ready"] < noticed.time < resumed.resumed()
