"""The table of limits is true to the source, and there is a trial for each row."""

import sys

import pytest
from rigs.limits.rig import figures, trials


def test_every_row_has_a_trial_and_every_trial_a_row():
    assert {trial.row for trial in trials().values()} == set(figures())


def test_each_figure_is_the_sources():
    stated = figures()
    assert not [(t.row, t.source, stated[t.row]) for t in trials().values() if t.source not in (None, stated[t.row])]


@pytest.mark.skipif(sys.platform != "linux", reason="The trials' caps need Linux.")
def test_a_sample_works_at_its_limit_and_is_refused_past_it(scripts):
    sample = "key_like_a_childs_name", "deep_argument"
    done = scripts.rig("limits.trying", *sample)
    assert done.returncode == 0 and "2 of 2 trials passed" in done.stdout, done.stdout + done.stderr
