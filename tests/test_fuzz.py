"""A few inputs for each parser. What a longer run has found is a test too."""

import pytest
from rigs.fuzzing import TARGETS, frames, fuzz


@pytest.mark.parametrize("target", TARGETS)
def test_a_parser_accepts_an_input_or_refuses_it_clearly(target):
    assert fuzz(target, range(12 if target == "plugin" else 60))[2] == []


@pytest.mark.parametrize(
    "letter",
    [
        b'{"op": "relay", "node": "n", "frame": {"op": "call"}}',
        b'{"op": "relay", "node": "n", "frame": {"op": "cancel", "id": "\x9b"}}',
        b'{"op": "relay", "node": "n", "frame": ' + b"[" * 100_000,
        b'{"op": "close", "node": "n", "receipt": "00000000-000000000000/' + b"9" * 5000 + b'"}',
    ],
    ids=["a field is missing", "not UTF-8", "too deep", "a name too long for a file"],
)
def test_a_site_passes_over_a_letter_that_it_cannot_read(letter):
    with frames.letters() as (_, hear):
        assert hear(letter) is None
