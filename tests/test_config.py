"""Configuration is read the same however it was saved, and a mistake in it is named."""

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


def test_a_code_page_in_doubt_is_not_guessed():
    with pytest.raises(UsageError, match="code page is in doubt"):
        text_of('name = "shop"\ninstructions = "返金を担当します。簡潔に答えてください。"\n'.encode("cp932"), "it")


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("plugins.files.requires = 1", "`requires` takes a list of names"),
        ("plugins.files.before = [{}]", "`before` takes a list of names"),
        ("models.local.env = 1", "`env` of local has a wrong value"),
        ("name = " + "[" * 3000, "nested too deeply"),
        ("name = " + "9" * 5000, "enormous number"),
        ('mcp = "deep.json"', "deep.json is nested more than"),
        ('mcp = "\\u0000"', "cannot name a file"),
        ('tools = ["\\u0000.py"]', "cannot name a plugin"),
        ("agents.clerk.budget.step = 1", "Did you mean 'steps'"),
    ],
    ids=lambda text: text[:24],
)
def test_a_mistake_in_a_configuration_is_named(tmp_path, saved, cause):
    (tmp_path / "logos.toml").write_text(saved)
    (tmp_path / "deep.json").write_text('{"mcpServers":' + "[" * 100_000)
    with pytest.raises(UsageError, match=cause):
        Agent.load()
