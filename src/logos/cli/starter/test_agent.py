"""The agent in logos.toml, with a scripted model. The bank's statement says what really happened."""

from pathlib import Path

import pytest

from logos import Agent, ToolCall
from logos.testing import Script, TestRuntime

CONFIG = Path(__file__).resolve().with_name("logos.toml")
pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend() -> str:
    return "asyncio"


@pytest.fixture(autouse=True)
def empty_bank(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    Path("statement.txt").touch()


def transfers() -> list[int]:
    return [int(line.split()[1]) for line in Path("statement.txt").read_text().splitlines()]


def refunding(order: str, cents: int) -> Agent:
    return Agent.load(CONFIG, model=Script(ToolCall("refund", {"order": order, "cents": cents}), "Done."))


async def test_a_crash_does_not_refund_twice() -> None:
    async with TestRuntime() as rt:
        rt.crash(after="refund")
        result = await rt.run(refunding("A7", 1200), "Refund order A7.")
    assert (result.status, transfers()) == ("done", [1200])


async def test_a_large_refund_waits_for_a_person_and_can_be_undone() -> None:
    async with TestRuntime() as rt:
        result = await rt.run(refunding("B2", 25000), "Refund order B2.", session="large")
        assert (result.status, transfers()) == ("waiting", [])
        await (await rt.approve("large")).result()
        await rt.undo("large")
    assert transfers() == [25000, -25000]
