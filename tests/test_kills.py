"""Workflows, behaviors and teams: real processes and SIGKILL, judged by the effects' own ledgers."""

import pytest


@pytest.mark.parametrize(
    ("trial", "claim"),
    [
        ("workflow --every 41", "each sent one e-mail"),
        ("office --kills 2", "48 readings and 6 switchings, the same in all three"),
        ("markers --runs 1", "All 8 markers"),
        ("tree --runs 1 --kills 1", "wholly undone, with 2 kills"),
    ],
)
def test_it_survives_being_killed(scripts, trial, claim):
    done = scripts.rig("kills.trials", *trial.split())
    assert done.returncode == 0 and claim in done.stdout, done.stderr
