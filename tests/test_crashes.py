"""Samples of the crash scenarios, and the demo: real processes, real SIGKILL. The airline has tests of its own."""

import re
import sys

import pytest
from support import ROOT, TESTS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the rig finds processes by their titles")


both = pytest.mark.parametrize("isolation", ["process", "inline"])


def sample(scripts, *scenario):
    """The counts that it prints. It fails by itself if anything was repeated, lost, disturbed or left behind."""
    done = scripts.rig("crash.scenarios", *scenario, "--sample")
    assert done.returncode == 0, done.stdout + done.stderr
    return {what: int(count) for count, what in re.findall(r"^ +(\d+)  (.+)$", done.stdout, re.MULTILINE)}


def kills(counts):
    return sum(count for what, count in counts.items() if what.startswith("kills"))


def test_a_worker_killed_at_any_of_four_points_finishes_with_no_probe_or_person(scripts):
    counts = sample(scripts, "points")
    assert (kills(counts), counts["sessions"], counts["payments"]) == (4, 4, 8)


@both
def test_killing_any_process_or_all_at_once_repeats_nothing(scripts, isolation):
    counts = sample(scripts, "kills", "--isolation", isolation)
    assert kills(counts) == 10
    assert counts["doubts without a probe"] > 0


@both
def test_nor_does_it_with_a_slow_bank_and_a_model_that_asks_again(scripts, isolation):
    counts = sample(scripts, "retries", "--isolation", isolation)
    assert kills(counts) == 10 and counts["sessions with a probe that finished with no person"] > 0


def test_a_tool_that_exits_segfaults_hangs_or_exhausts_its_memory_disturbs_nobody(scripts):
    counts = sample(scripts, "faults")
    assert (counts["faults"], counts["disturbed"]) == (4, 0)


def test_killing_the_router_loses_repeats_and_misdelivers_nothing(scripts):
    counts = sample(scripts, "router")
    assert (kills(counts), counts["payments"]) == (4, 200)


def test_of_100_claims_to_a_name_from_four_processes_one_wins(scripts):
    counts = sample(scripts, "claims")
    assert (counts["winners"], counts["refused by name"]) == (1, 99)


def test_observers_in_separate_runtimes_see_providers_come_and_go_in_one_order(scripts):
    assert sample(scripts, "order")["changes seen by each"] == 80


def test_the_demo_runs_kills_resumes_and_undoes_and_leaves_nothing_behind(scripts, tmp_path):
    done = scripts.run(ROOT / "examples/crash/demo.py")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "kill -9" in done.stdout and "probe of book" in done.stdout
    last = done.stdout.rpartition("cat statement.txt")[2]
    assert re.findall(r" ([-+]\d+) ", last) == ["-420", "-310", "-95", "+95", "+310", "+420"]
    assert list(tmp_path.iterdir()) == []


def test_the_rig_fails_when_a_call_in_doubt_is_simply_made_again(scripts):
    scripts.write(
        "careless.py",
        f"""
        import sys
        sys.path.insert(0, {str(TESTS)!r})
        from rigs.crash import scenarios
        from logos.tools import receipts

        receipts.close = lambda *args, **options: receipts.ReceiptStatus("never_ran")
        scenarios.POINTS = scenarios.POINTS[:1]
        sys.exit(scenarios.main())
        """,
    )
    done = scripts.run("careless.py", "points", "--sample")
    assert done.returncode == 1
    assert "FAILED (repeated" in done.stdout
