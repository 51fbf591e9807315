"""Text is read the same however it was saved."""

import pytest

from logos import Agent, UsageError
from logos.events.decoding import text_of

CONFIG = 'name = "café"\nmodel = []\ninstructions = """\nSay “Grüß Gott”.\nPrices are in €."""\n'


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_a_configuration_as_people_save_it_is_the_same_agent(tmp_path, encoding, newline):
    (tmp_path / "logos.toml").write_bytes(CONFIG.replace("\n", newline).encode(encoding))
    settings = Agent.load()._blueprint.settings
    assert (settings.name, settings.instructions) == ("café", "Say “Grüß Gott”.\nPrices are in €.")


def test_a_stray_byte_is_pointed_out_and_does_not_garble_the_rest():
    with pytest.raises(UsageError, match="Line 6 of it is not UTF-8"):
        text_of(CONFIG.encode() + "# déjà vu".encode("cp1252"), "it")
