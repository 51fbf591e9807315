"""An event creates its session only where that is meant."""

import httpx2
import pytest
from support import eventually

from logos import Agent, NotFound, Runtime, behavior, http_app, workflow

pytestmark = pytest.mark.anyio
TOKEN = "t" * 32


@workflow
async def order(ctx) -> str:
    return (await ctx.wait_for("paid")).content


@behavior(on="door.opened")
async def porch(event, ctx): ...


async def test_an_event_for_a_mistyped_session_is_refused_with_the_nearest_name():
    async with Runtime(agents=[order, Agent("house", behaviors=[porch])]) as rt:
        await rt.run(order, session="order-17")
        for emit in (rt.emit("ordr-17", "paid", agent=order), rt.emit_all("ordr-17", "paid", [1])):
            with pytest.raises(NotFound, match="'order-17'"):
                await emit
        app = httpx2.ASGITransport(http_app(rt, tokens=[f"ada:admin:{TOKEN}"]))
        async with httpx2.AsyncClient(transport=app, headers={"authorization": f"Bearer {TOKEN}"}) as http:
            url = "http://localhost/api/sessions/{}/events"
            assert (await http.post(url.format("ordr-17"), json={"type": "paid"})).status_code == 404
            assert (await http.post(url.format("api"), json={"type": "paid", "create": True})).is_success
        await rt.emit("meant", "paid", create=True)
        await rt.emit("home", "door.opened")
        assert (await (await rt.emit("order-17", "paid", "Yes.")).result()).output == "Yes."
        assert {one.session for one in await rt.sessions()} == {"order-17", "api", "meant", "home"}


def test_the_command_line_needs_to_be_told_to_create(cli, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"a": 1}\n{"a": 2}\n')
    assert cli("emit", "order-17", "paid", "--create").returncode == 0
    for more in ((), ("--file", "rows.jsonl")):
        refused = cli("emit", "ordr-17", "paid", *more)
        assert refused.returncode and "'order-17'" in refused.stderr and "--create" in refused.stderr
    assert "ordr" not in cli("ls").stdout


async def test_a_sensor_is_held_to_the_same_rule(scripts, caplog, capfd):
    scripts.write(
        "sensor.py",
        """
        import asyncio

        async def plugin(port):
            async def listen():
                port.publish("slip", "paid")
                port.publish("meant", "paid", create=True)

            port.declare(sensor=True)
            listening = asyncio.create_task(listen())
            yield []
        """,
    )
    async with Runtime(agents=[Agent("house", behaviors=[porch, "sensor.py"])]) as rt:
        assert [one.session for one in await eventually(rt.sessions)] == ["meant"]
    told = caplog.text + capfd.readouterr().err
    assert "no session named 'slip'" in told and "create=True" in told


@pytest.mark.parametrize("isolation", ["process", "inline"])
async def test_a_plain_plugin_can_publish_while_it_is_set_up(scripts, isolation):
    scripts.write(
        "bell.py",
        """
        def plugin(port):
            for ring in range(8):  # More than a socket holds, from a process that has nothing else to stay for.
                port.publish("door", "rang", [ring, "dong " * 100_000], key=f"ring {ring}", create=True)
            return []
        """,
    )

    async def rings():
        found = [event for one in await rt.sessions() async for event in rt.events(one.session) if event.type == "rang"]
        return len(found) == 8 and [event.content[0] for event in found]

    async with Runtime(agents=[Agent("house", behaviors=[porch, "bell.py"], isolation=isolation)]) as rt:
        assert await eventually(rings) == list(range(8))
