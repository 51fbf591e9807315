"""A `Runtime` inside someone's own web application."""

import pickle

import httpx2
import pytest
from fastapi import FastAPI
from pydantic import BaseModel, TypeAdapter

from logos import Agent, Event, NotFound, Result, ToolCall, tool
from logos.testing import Script, TestRuntime

pytestmark = pytest.mark.anyio


class Refund(BaseModel):
    cents: int


def support():
    refund = tool(lambda: "Refunded.", name="refund", approval=True)
    return Agent(model=Script('{"cents": 0}', ToolCall("refund"), '{"cents": 5}'), tools=[refund], output=Refund)


async def test_a_route_can_return_results_and_events():
    agent, app = support(), FastAPI()

    @app.post("/typed")
    async def typed() -> Result:
        return await (await rt.start(agent, "Hello.", session="s")).result()

    @app.post("/plain")
    async def plain():
        return await (await rt.send("s", "Refund it.")).result()

    @app.get("/events")
    async def listed() -> list[Event]:
        return [event async for event in rt.events("s")]

    async with (
        TestRuntime() as rt,
        httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://app") as http,
    ):
        first, second = (await http.post("/typed")).json(), (await http.post("/plain")).json()
        assert (first["output"], first["usage"]["steps"]) == ({"cents": 0}, 1)
        assert (second["status"], second["waits"][0]["tool"]) == ("waiting", "refund")
        assert (await http.get("/events")).json()[0]["type"] == "session.created"
        assert TypeAdapter(list[Event]).validate_json((await http.get("/events")).content)[0].seq == 1
        assert (await http.get("/openapi.json")).status_code == 200


async def test_a_handles_events_begin_with_its_input_and_end_where_its_result_does():
    async def types(handle):
        return [event.type async for event in handle.events()]

    async with TestRuntime() as rt:
        await rt.run(support(), "Hello.", session="s")
        asked = await types(await rt.send("s", "Refund it."))
        approved = await types(await rt.approve("s"))

    assert (asked[0], asked[-1]) == ("message.received", "wait.opened")
    assert (approved[0], approved[-1]) == ("wait.closed", "turn.ended")


async def test_the_error_for_an_unknown_session_can_be_shown_to_a_client():
    async with TestRuntime() as rt:
        await rt.run(support(), "Hello.", session="chat-ada")
        for look in (rt.get, rt.history.context):
            with pytest.raises(NotFound) as caught:
                await look("chat-eda")
            assert "chat-ada" not in str(caught.value) and "chat-ada" in caught.value.__notes__[0]
    assert str(pickle.loads(pickle.dumps(caught.value))) == "There is no session named 'chat-eda'."
