"""Agents of other frameworks survive SIGKILL."""

import pytest
from rigs.adapters import kills


@pytest.mark.parametrize("framework", kills.FRAMEWORKS)
def test_kills_repeat_no_payment_and_no_recorded_model_call(framework):
    tally = kills.sweep(kills.FRAMEWORKS[framework], 4)
    assert tally.is_clean and tally.kills == 4 and tally.payments == tally.runs * len(kills.ORDERS), str(tally)
