"""A sample of `python -m bench.adapters kills`."""

import pytest

from bench.adapters import kills


@pytest.mark.parametrize("framework", ["plain", "pydantic-ai", "openai-agents", "langchain"])
def test_kills_repeat_no_payment_and_no_recorded_model_call(framework):
    tally = kills.sweep(framework, 4)
    assert tally.is_clean and tally.kills == 4 and tally.payments == tally.runs * len(kills.ORDERS), str(tally)
