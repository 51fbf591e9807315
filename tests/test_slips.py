"""Slips that people make get an error that names the way out."""

import pytest

from logos import Agent, UsageError, behavior, check
from logos.testing import Script, TestRuntime


async def guard(event, ctx): ...


@pytest.mark.parametrize(("key", "mark"), [("checks", check), ("behaviors", behavior)])
def test_a_function_that_does_not_say_when_it_runs_is_refused_and_never_becomes_a_tool(key, mark):
    with pytest.raises(UsageError, match=f"guard does not say when it runs. Put @{mark.__name__}"):
        Agent(model=Script(), **{key: [guard]})
    with pytest.raises(UsageError, match=f"as in @{mark.__name__}"):
        mark(guard)


def test_a_wrong_choice_lists_the_right_ones(tmp_path):
    (path := tmp_path / "a.toml").write_text('[[policy]]\nname = "a"\nwhen = "true"\nthen = "approve"')
    with pytest.raises(UsageError, match="Choose from: allow, ask, deny"):
        Agent.load(path)


def test_a_file_whose_functions_are_unmarked_is_pointed_out(scripts, caplog):
    scripts.write("guards.py", "def guard(order): ...")
    Agent(model=Script("Hello."), checks=["guards.py"]).run("Hello.")
    assert "The plugin guards offers nothing" in caplog.text


def test_an_option_before_the_command_is_shown_its_place(cli):
    assert "put --log after it" in cli("--log", "a.db", "ls").stderr


@pytest.mark.anyio
async def test_an_agent_in_place_of_a_session_is_refused():
    async with TestRuntime() as rt:
        with pytest.raises(UsageError, match="A session's name must be"):
            await rt.send(Agent(model=Script()), "Hello.")
