"""The table of limits is true to the source, and bench/limits has a trial for each row."""

from bench.limits.rig import figures, trials


def test_every_row_has_a_trial_and_every_trial_a_row():
    assert {trial.row for trial in trials().values()} == set(figures())


def test_each_figure_is_the_sources():
    stated = figures()
    assert not [(t.row, t.source, stated[t.row]) for t in trials().values() if t.source not in (None, stated[t.row])]
