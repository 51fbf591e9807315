"""A scoped token reaches its own sessions, and cannot tell whether any other exists."""

import contextlib
import json
import re

import httpx2
import pytest
from fastapi import HTTPException
from fastapi.routing import iter_route_contexts

from logos import Agent, Board, Paging, Person, Plugin, Reply, Runtime, ToolCall, UsageError, http_app, model, tool
from logos.testing import Script

pytestmark = pytest.mark.anyio

ACME, GLOBEX = {"tenant": "acme"}, {"tenant": "globex"}
TOKENS = [f"ana:admin:{name * 5}?tenant={name}" for name in ("acme", "globex")] + [f"root:admin:{'root' * 5}"]
PRIVATE = "zanzibar"


@tool(approval=True)
def pay(to: str) -> str:
    return "paid"


@model
def clerk(messages):
    """It makes the call that it is given as JSON, and otherwise says all that it knows."""
    if messages[-1].role == "user" and messages[-1].text.startswith("["):
        return Reply(calls=[ToolCall(*json.loads(messages[-1].text))])
    return " ".join(message.text for message in messages)


AGENT = Agent(
    "clerk",
    model=clerk,
    tools=[pay, Plugin("history", sessions=["*"])],
    agents=[Agent("helper", model=Script(ToolCall("pay", {"to": PRIVATE}), "Done."), tools=[pay])],
    board=Board(name="office"),
    context=Paging(memory=["user"], embeddings=False),
    isolation="inline",
)


@pytest.fixture
async def served():
    async with Runtime(agents=[AGENT]) as rt, contextlib.AsyncExitStack() as stack:
        app = http_app(rt, tokens=TOKENS)
        clients = [client(app, Authorization=f"Bearer {name * 5}") for name in ("acme", "globex", "root")]
        yield rt, app, *[await stack.enter_async_context(one) for one in clients]


def client(app, **headers):
    return httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost", headers=headers)


async def say(http, prompt, **more):
    text = prompt if isinstance(prompt, str) else json.dumps(prompt)
    response = await http.post("/api/sessions?rest=true", json={"prompt": text, **more})
    assert response.is_success, response.text
    return response.json()


def requests(app, theirs, own):
    """Every route, with each place where it takes a session's name filled with `theirs`, and with none filled."""
    filled = {"agent": "clerk", "plugin": "history", "seq": "3", "move": "exclude", "wait": "w1", "name": "x"}
    query = {"text": PRIVATE, "query": PRIVATE, "seq": 3, "follow": False}
    said = {"id": "m", "role": "user", "content": "Hi."}
    bodies = {
        "sessions": [{"prompt": "Hi.", "session": theirs, "new": True}, {"prompt": "Hi.", "vars": ACME}],
        "ag-ui": [{"threadId": theirs, "runId": "r", "messages": [said], "tools": [], "context": []}],
        "erase": [{"session": theirs}, {"match": PRIVATE}, {"vars": ACME}, {"session": own, "match": PRIVATE}],
        "forks": [{"session": theirs}],
        "prune": [{"before": 2e10}],
        "typed": [{"text": "1"}],
    }
    routes = [route for route in iter_route_contexts(app.routes) if route.methods]
    assert {route.path for route in routes} > set(app.openapi()["paths"])
    for route in sorted(routes, key=lambda route: route.path.endswith(("/sessions", "ag-ui", "forks"))):
        last, [method] = route.path.rpartition("/")[2], route.methods - {"HEAD"}
        for session in (theirs, own) if "{other}" in route.path or last == "forks" else (theirs,):
            path = route.path.format(session=session, other=theirs, **filled)
            for named in ({}, {"session": theirs}, {"parent": theirs}, {"name": theirs}, {"vars": "tenant=acme"}):
                for body in bodies.get(last, [{}]) if method == "POST" else [None]:
                    if not (named and method == "POST"):
                        yield method, path, query | named, body


async def test_every_route_answers_another_tenant_as_if_the_session_did_not_exist(served):
    rt, app, _, globex, _ = served
    said, vars = f"Remember that I live in {PRIVATE}.", ACME | {"user": "ann"}
    await (await rt.start(AGENT, said, session="theirs", vars=vars, scope=["tenant"])).result()
    await (await rt.send("theirs", json.dumps(["helper", {"task": PRIVATE}]))).result()
    own = (await say(globex, "Hi."))["session"]
    before = [page async for page in rt.history.export(vars=ACME)]
    child = (await rt.sessions(parent="theirs"))[0].session
    memory = next(name for name in await rt.history.having(ACME) if name.startswith("logos:"))

    async def answers(name):
        found = []
        for method, path, query, body in requests(app, name, own):
            response = await globex.request(method, path, params=query, json=body)
            assert response.status_code < 500, path
            if not path.startswith(("/console", "/openapi")) and path != "/":
                assert PRIVATE not in response.text and "acme" not in response.text, (path, response.text)
            is_about_it = name in f"{path} {query} {body}" and not response.is_success
            found.append((response.status_code, is_about_it and response.text.replace(name, "NAME")))
        return found

    assert await answers("theirs") == await answers("nobody")
    for name in (child, "theirs~board", memory):
        assert (await globex.get(f"/api/sessions/{name}/events")).status_code == 404
    assert [page async for page in rt.history.export(vars=ACME)] == before
    assert {found.vars["tenant"] for found in await rt.sessions() if found.session != "theirs"} == {"globex"}


async def test_tenants_use_the_same_names_and_keys_and_each_reaches_its_own(served):
    rt, _, acme, globex, root = served
    for http, to in ((acme, "ada"), (globex, "bob")):
        http.headers["Idempotency-Key"] = "one"
        assert (await say(http, ["pay", {"to": to}], session="ticket", new=True))["status"] == "waiting"
        await say(http, "Hi.")
        del http.headers["Idempotency-Key"]
    [waiting] = (await acme.get("/api/waits")).json()["waits"]
    assert (waiting["wait"]["args"], waiting["vars"]) == ({"to": "ada"}, ACME)
    path = f"/api/sessions/ticket/waits/{waiting['wait']['id']}/approve?rest=true"
    assert '{"to":"eve"}' in (await acme.post(path, json={"args": {"to": "eve"}})).json()["output"]
    assert (await globex.get("/api/sessions/ticket")).json()["status"] == "waiting"
    assert [(await http.get("/api/sessions")).json()["total"] for http in (acme, globex, root)] == [2, 2, 4]
    assert [(await http.get("/api/stats")).json()["steps"] for http in (acme, globex, root)] == [3, 2, 5]
    await rt.run(AGENT, "Hi.", session="ours", vars=ACME | {"user": "ann"})
    assert (await say(acme, "Again.", session="ours"))["session"] == "ours"


async def test_memory_boards_and_history_do_not_cross_tenants_and_one_tenant_is_erased_whole(served, cli):
    rt, _, acme, globex, _ = served
    ann = {"vars": {"user": "ann"}}
    theirs = (await say(acme, f"Remember that I live in {PRIVATE}.", **ann))["session"]
    await say(acme, ["board_write", {"key": "place", "value": PRIVATE}])
    asks = [
        "Where do I live?",
        ["board_read", {}],
        ["log_search", {"words": "live"}],
        ["log_read", {"session": theirs}],
    ]
    for http, knows in ((globex, False), (acme, True)):
        assert [PRIVATE in (await say(http, ask, **ann))["output"] for ask in asks] == [knows] * 4
    await say(globex, "Remember that I live in Lima.", **ann)

    exported = (await acme.get("/api/export")).text
    assert (PRIVATE in exported, "Lima" in exported, "logos:memory" in exported) == (True, False, True)
    assert (await acme.post("/api/erase", json={})).status_code == 400
    assert (await acme.post("/api/erase", json={"vars": ACME})).is_success
    everything = "".join([page async for page in rt.history.export()])
    assert not re.search(f"{PRIVATE}|acme", everything)
    assert "Lima" in (await say(globex, "Where do I live?", **ann))["output"]
    assert (await rt.history.verify()).ok


def test_the_command_line_edits_exports_and_erases_by_var(scripts, cli):
    scripts.write("tools.py", "from logos import *\n@tool(approval=True)\ndef pay(to: str): return f'paid {to}'")
    scripts.write(
        "clerk.py",
        """
        from logos import Reply, ToolCall, model
        @model
        def clerk(messages): return messages[-1].text if messages[1:] else Reply(calls=[ToolCall("pay", {"to": "a"})])
        """,
    )
    scripts.write("logos.toml", 'model = "clerk.py"\ntools = ["tools.py"]\nisolation = "inline"')
    for tenant in ("acme", "globex"):
        cli("run", "--session", tenant[0], "--var", f"tenant={tenant}", "Pay.")
    assert "JSON object" in cli("approve", "a", "--args", "null").stderr
    assert cli.json("approve", "a", "--args", '{"to": "bob"}')["output"].endswith("paid bob")
    assert "edited" in cli("show", "a").stdout
    assert {json.loads(line)["session"] for line in cli("export", "--var", "tenant=acme").stdout.splitlines()} == {"a"}
    assert list(cli.json("erase", "--var", "tenant=acme")["events"]) == ["a"]


async def test_an_application_uses_its_own_login():
    async def later(request):
        if request.headers.get("x-user") == "banned":
            raise HTTPException(403, "Banned.")
        return plain(request)

    def plain(request):
        return {"ana": Person("ana", "reader", ACME), "odd": True}.get(request.headers.get("x-user"))

    async with Runtime(agents=[AGENT]) as rt:
        for vars in (ACME, GLOBEX):
            await rt.run(AGENT, "Hi.", vars=vars)
        for authenticate in (plain, later):
            async with client(http_app(rt, authenticate=authenticate)) as http:
                assert (await http.get("/api/sessions")).status_code == 401
                assert (await http.get("/api/sessions", headers={"x-user": "ana"})).json()["total"] == 1
                assert (await http.post("/api/sessions", json={}, headers={"x-user": "ana"})).status_code == 403
                with pytest.raises(UsageError, match="Person or None"):
                    await http.get("/api/sessions", headers={"x-user": "odd"})
        async with client(http_app(rt, authenticate=later)) as http:
            assert (await http.get("/api", headers={"x-user": "banned"})).json() == {"error": "Banned."}


@pytest.mark.parametrize("scope", ["?", "?tenant", "?tenant=a&tenant=b", " tenant=a"])
def test_a_scope_that_cannot_be_read_never_makes_a_wider_token(scope):
    with pytest.raises(UsageError, match=r"(?i)token 1") as error:
        http_app(Runtime(), tokens=[f"ana:admin:{'s' * 20}{scope}"])
    assert "sssss" not in str(error.value)


async def test_erasing_a_tenant_leaves_anothers_memory_in_the_same_words(served):
    _, _, acme, globex, _ = served
    asked = []
    for http in (acme, globex):
        await say(http, "Remember that I live in Lima.", vars={"user": "ann"})
        asked.append((await say(http, "Where do I live?", vars={"user": "ann"}))["session"])
    erased = (await acme.post("/api/erase", json={"vars": ACME})).json()["events"]
    assert [name in erased for name in asked] == [True, False]


async def test_a_tenants_export_has_the_boards_of_its_narrower_scopes(served):
    rt, *_ = served
    said = json.dumps(["board_write", {"key": "place", "value": PRIVATE}])
    await (await rt.start(AGENT, said, vars=ACME | {"user": "ann"}, scope=["tenant", "user"])).result()
    for vars, boards in ((ACME, 1), (GLOBEX, 0)):
        assert sum(name.startswith("office@") for name in await rt.history.having(vars)) == boards
