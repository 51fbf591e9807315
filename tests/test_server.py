"""The HTTP API of a real `logos serve`, and of an app that mounts it."""

import asyncio
import contextlib
import json
import re
import signal
import stat
from urllib.parse import quote

import httpx2
import pytest
from fastapi import FastAPI
from prometheus_client.parser import text_string_to_metric_families
from rigs import serving
from served import SECRETS, TOKENS, Shop, bearer, frames
from support import events, family, is_alive, until

from logos import Agent, Runtime, ToolCall, UsageError, http_app, workflow
from logos.runtime import reading
from logos.server import streams
from logos.session import load
from logos.testing import Script, TestRuntime


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    flags = "--allow-host", "logos.example", "--allow-origin", "https://chat.example"
    with Shop(tmp_path_factory.mktemp("shop"), *flags) as shop:
        yield shop
        assert "Traceback" not in shop.errors.read_text()


def refused(response, status):
    assert response.status_code == status, response.text
    return response.json()["error"]


def operations(shop):
    paths = shop.http.get("/openapi.json").json()["paths"]
    for path, methods in paths.items():
        for method, operation in methods.items():
            yield method, re.sub(r"\{\w+\}", "w1", path), operation


# Every release keeps these. After a route come its parameters, the fields of its body, and those of its answer.
SURFACE = """
GET /api/sessions ? status recent limit offset clip name agent vars parent > sessions next total
POST /api/sessions ? rest key < prompt images files args agent session new vars > Result
GET S ? rest > Result
POST S/messages ? rest key < prompt images files > Result
POST S/resume ? rest > Result
POST S/cancel ? key > Result
POST S/undo ? key < to dry_run > Result
POST S/events ? rest key < type content agent create > Result
GET S/events ? after limit clip > events next
GET S/stream ? after deltas follow clip last-event-id
GET /api/waits ? kind oldest_first limit offset name agent vars > waits next total
POST S/waits/{wait}/approve ? rest key < note args amount > Result
POST S/waits/{wait}/deny ? rest key < note > Result
POST S/waits/{wait}/answer ? rest key < text > Result
POST S/waits/{wait}/settle ? rest key < note done not_done > Result
POST S/forks ? rest key < at session live agent instructions message result > Result
GET S/forks > origin forks
GET S/graph ? at around depth limit offset > objects relations total
POST S/graph ? key < changes
POST S/promote < dry_run expect
GET S/context ? at > session seq messages tools output exact tokens window pages
GET S/recall ? query tokens > role parts
POST S/events/{seq}/{move} > Result
GET S/why ? seq limit clip > events skipped
GET S/diff/{other} ? limit clip > same shared a b pairs agent graph settings
POST S/replay ? logged > session identical events skipped rerun trusted difference agent note
GET /api/agents/{agent}/backtest ? session > sessions calls steps stops saved unjudged unpriced
GET /api/stats ? session > sessions statuses events steps calls tokens estimated usd errors lost repeats models tools \
latency team context internal unpriced seconds
GET /api/search ? text limit offset name agent vars session > session seq type time name text unreal
GET /api/verify ? head session > ok head events erased faults heads
GET S/export
GET /api/export ? vars
POST /api/import ? session > session events new
POST /api/erase < session match vars dry_run > events remaining notes dry_run
POST /api/prune < before dry_run > removed events kept remaining dry_run
POST S/feedback ? key < score label correction note turn > session seq time kind turn score label correction note by \
tool args
GET S/feedback > session seq time kind turn score label correction note by tool args
GET /api/evaluations > name time labels scorers confidence repeats chosen skipped spent stopped candidates regressed
GET /api/evaluations/{name} > name time labels scorers confidence repeats chosen skipped spent stopped candidates \
regressed cases
POST /api/agents/{agent}/ag-ui
GET /api > name role agents workflows version vars
GET /api/agents/{agent}/plugins > name version tools checks models requires skipped problem processes
POST /api/agents/{agent}/plugins/{plugin}/restart > name version tools checks models requires skipped problem processes
GET /metrics
GET /healthz
GET /readyz
"""


def test_the_routes_and_their_fields_are_these(shop):
    document = shop.http.get("/openapi.json").json()

    def fields(schema):
        if "$ref" in schema:
            return list(document["components"]["schemas"][schema["$ref"].rpartition("/")[2]].get("properties", ()))
        return [name for inner in (*schema.get("anyOf", ()), schema.get("items")) if inner for name in fields(inner)]

    def shape(holder):
        schema = holder.get("content", {}).get("application/json", {}).get("schema", {})
        return "Result" if schema.get("$ref", "").endswith("/LogosResult") else " ".join(fields(schema))

    def line(method, path, operation):
        given = " ".join(one["name"] for one in operation.get("parameters", ()) if one["in"] != "path")
        body = "" if path.endswith("ag-ui") else shape(operation.get("requestBody", {}))  # That one is AG-UI's.
        parts = {"?": given.replace("Idempotency-Key", "key"), "<": body, ">": shape(operation["responses"]["200"])}
        told = [f"{mark} {names}" for mark, names in parts.items() if names]
        return " ".join([method.upper(), path.replace("/api/sessions/{session}", "S"), *told])

    found = [line(method, path, one) for path, methods in document["paths"].items() for method, one in methods.items()]
    assert found == SURFACE.strip().splitlines()


def test_lists_are_filtered_and_counted(shop):
    for number in range(3):
        shop.post(
            "/sessions", prompt="ask Whose quince?", session=f"sift{number}", vars={"a=b": 1, "t": f"={number % 2}"}
        )
    which = {"name": "SIFT", "agent": "shop", "vars": ["t==0"], "limit": 1}
    page, inbox = shop.get("/sessions", **which), shop.get("/waits", offset=1, **which)
    assert (page["sessions"][0]["vars"]["t"], page["total"], page["next"]) == ("=0", 2, 1)
    assert (inbox["waits"][0]["session"], inbox["total"], inbox["next"]) == ("sift0", 2, None)
    hits = shop.http.get("/api/search", params=which | {"text": "sift"})
    assert (len(hits.json()), hits.headers["X-Total-Count"]) == (1, "2")
    assert "KEY=TEXT" in refused(shop.http.get("/api/sessions?vars=tenant"), 400)
    for number in range(3):
        shop.post(f"/sessions/sift{number}/cancel")


def test_a_refund_is_approved_in_the_name_of_the_token_and_undone_once(shop):
    waiting = shop.post("/sessions", prompt="Refund order A7.", session="refund")
    [listed] = [found for found in shop.get("/waits", kind="approval")["waits"] if found["session"] == "refund"]
    assert listed["wait"] == waiting["waits"][0] and "+status: refunded" in listed["wait"]["preview"]
    path = f"/sessions/refund/waits/{listed['wait']['id']}"
    assert "body.by" in refused(shop.http.post(f"/api{path}/approve", json={"by": "someone else"}), 400)
    assert "refund A7" not in shop.ledger.lines

    assert shop.post(f"{path}/approve", "approver", note="Fine.")["status"] == "done"
    assert shop.events("refund", "wait.closed")[0]["content"] == {"by": "pat", "note": "Fine."}
    assert "closed already" in refused(shop.http.post(f"/api{path}/deny"), 409)

    preview = shop.post("/sessions/refund/undo", dry_run=True)["undo"]
    assert [[effect["tool"] for effect in preview[group]] for group in ("undone", "irreversible")] == [
        ["refund"],
        ["send_email"],
    ]
    assert "reversed A7" not in shop.ledger.lines
    assert shop.post("/sessions/refund/undo", key="undo")["status"] == "undone"
    shop.post("/sessions/refund/messages", prompt="Refund order B2.")
    assert shop.post("/sessions/refund/undo", key="undo")["status"] == "done"  # A late retry spares the new turn.
    assert [line for line in shop.ledger.lines if line.startswith("reversed")] == ["reversed A7"]


def test_questions_doubts_and_turns_are_closed_over_http(shop):
    def only_wait(session, prompt):
        [wait] = shop.post("/sessions", prompt=prompt, session=session)["waits"]
        return f"/sessions/{session}/waits/{wait['id']}"

    assert shop.post(only_wait("question", "ask Which?") + "/answer", text="Blue")["output"] == "It said: Blue"
    doubt = only_wait("doubt", "ship C9")
    assert "Say either" in refused(shop.http.post(f"/api{doubt}/settle", json={}), 400)
    assert shop.post(f"{doubt}/settle", done="shipped")["output"] == "It said: shipped"
    assert shop.ledger.lines.count("ship C9") == 1
    assert "Too much." in shop.post(only_wait("denied", "Refund C9.") + "/deny", note="Too much.")["output"]
    only_wait("cancelled", "Refund C9.")
    assert shop.post("/sessions/cancelled/cancel", key="stop")["status"] == "cancelled"
    only_wait("cancelled", "Refund C9.")
    assert shop.post("/sessions/cancelled/cancel", key="stop")["status"] == "waiting"
    assert shop.post("/sessions/cancelled/resume")["status"] == "waiting"
    assert "refund C9" not in shop.ledger.lines


def test_a_session_is_forked_explained_compared_and_kept_over_http(shop):
    shop.post("/sessions", prompt="echo saffron", session="past")
    [call] = [event["seq"] for event in shop.events("past", "call.requested") if event["data"]["kind"] == "tool"]
    fork, again = (shop.post("/sessions/past/forks", key="once", at=call, result="pepper") for _ in range(2))
    name = fork["session"]
    assert fork == again and fork["output"] == "It said: pepper"
    assert shop.get("/sessions/past/forks") == {"origin": None, "forks": [{"session": name, "at": call}]}
    assert "body.model" in refused(shop.http.post("/api/sessions/past/forks", json={"model": "clerk.py"}), 400)
    pairs = shop.get(f"/sessions/past/diff/{name}")["pairs"]
    assert [pair["b"]["value"] for pair in pairs] == [
        "pepper",
        fork["output"],
    ]
    causes = shop.get("/sessions/past/why", seq=call, limit=2)
    assert [event["seq"] for event in causes["events"]] == [3, call] and causes["skipped"] == 3
    assert shop.get(f"/sessions/{name}/context")["messages"][-1]["parts"][0]["text"] == "pepper"
    window = shop.get("/console/sessions/past/window", limit=1)
    assert (window["count"], window["size"], window["steps"][0]["number"]) == (2, 7000, 2)
    assert shop.get("/stats", session="past")["tools"]["echo"]["calls"] == 1
    assert shop.post("/sessions/past/replay")["identical"] and shop.get("/agents/shop/backtest", session="past")
    shop.post("/sessions/past/events/3/pin")
    assert shop.events("past", "context.pinned")

    shop.post(f"/sessions/{name}/graph", changes=[{"id": "a", "type": "spice"}, {"id": "b", "type": "spice"}])
    stale = shop.http.post(f"/api/sessions/{name}/graph", json={"changes": [{"id": "a", "version": 0}]})
    assert "Read it again" in refused(stale, 409)
    assert shop.post(f"/sessions/{name}/promote", dry_run=True) == shop.post(f"/sessions/{name}/promote") != []
    graph = shop.get("/sessions/past/graph", limit=1)
    assert ([item["id"] for item in graph["objects"]], graph["total"]) == (["b"], 2)

    chat = [{"role": "user", "content": "Any saffron?"}, {"role": "assistant", "content": "No."}]
    assert shop.http.post("/api/import?session=old", json=chat).json()[0]["session"] == "old"
    assert {hit["session"] for hit in shop.get("/search", text="saffron")} == {"past", "old"}
    assert "saffron" in shop.http.get("/api/sessions/past/export").text
    assert shop.post("/erase", match="saffron")["events"].keys() >= {"past", "old"}
    assert not shop.get("/search", text="saffron") and shop.get("/verify", session="past")["ok"]
    assert not shop.post("/prune", before=0)["removed"]


def test_a_repeat_with_the_same_key_adds_nothing(shop):
    first, again, other = (shop.post("/sessions", key=key, prompt="Hello.") for key in ("one", "one", "two"))
    assert first == again and other["session"] != first["session"]
    for _ in range(2):
        shop.post(f"/sessions/{first['session']}/messages", key="more", prompt="And?")
        shop.post(f"/sessions/{first['session']}/events", key="door", type="door.opened", content=[1])
    types = [event["type"] for event in shop.events(first["session"])]
    assert (types.count("message.received"), types.count("door.opened")) == (2, 1)
    patch = {"json": {"changes": [{"id": "a", "type": "door"}]}, "headers": {"Idempotency-Key": "door"}}
    assert "something else" in refused(shop.http.post(f"/api/sessions/{first['session']}/graph", **patch), 409)


@pytest.mark.parametrize("name", ["a/b/events", "50%2F50 ?#", "čaj 茶"])
def test_pages_and_streams_give_the_whole_log_of_a_session_with_any_name(shop, name):
    path = f"/sessions/{quote(name, safe='')}"
    result = shop.post("/sessions", prompt="echo " + "line\u2028\x85\r\n\nid: 1\n" * 20, session=name)
    assert shop.get(path) == result and result["session"] == name
    events, after = [], 0
    while after is not None:
        page = shop.get(f"{path}/events", after=after, limit=4)
        events, after = events + page["events"], page["next"]
    assert [event["seq"] for event in events] == list(range(1, result["seq"] + 1))
    resumed = shop.http.get(f"/api{path}/stream?follow=false&after=1", headers={"Last-Event-ID": "5"})
    assert list(frames(resumed.iter_lines())) == [(event["seq"], event) for event in events[5:]]
    assert "left out" in shop.get(f"{path}/events", after=2, limit=1, clip=40)["events"][0]["content"]["text"]
    newest = shop.get("/sessions", limit=1)
    assert result.items() < newest["sessions"][0].items() and newest["sessions"][0]["opening"].startswith("echo line")
    assert name not in [other["session"] for other in shop.get("/sessions", offset=1)["sessions"]]


def test_a_stream_shows_text_before_it_is_logged_and_what_another_process_logs(shop):
    seq = shop.post("/sessions", prompt="Hello.", session="live")["seq"]
    (shop.folder / "hold").touch()
    with shop.http.stream("GET", f"/api/sessions/live/stream?deltas=true&after={seq}") as response:
        lines = response.iter_lines()
        assert next(lines) == ":"
        shop.post("/sessions/live/messages", rest=False, prompt="Hello?")
        stream, text = frames(lines), ""
        while text != "Hello. Which order ":
            id, event = next(stream)
            text += event["content"]["text"] if id is None else ""
        (shop.folder / "hold").unlink()
        next(event for _, event in stream if event["type"] == "turn.ended")
        assert shop.scripts.logos("emit", "live", "door.opened").returncode == 0
        assert next(stream)[1]["type"] == "door.opened"


def test_only_health_and_the_consoles_files_answer_without_a_token(shop):
    routes = [(method, path) for method, path, _ in operations(shop)]
    routes += [("get", path) for path in ("/openapi.json", "/x", "/api/console/sessions/w1/window")]
    assert len(routes) > 20
    for authorization in ("", "Bearer", "Bearer wrong", f"Basic {SECRETS['admin']}"):
        headers, query = {"Authorization": authorization}, {"token": SECRETS["admin"]}
        answers = {path: shop.http.request(method, path, headers=headers, params=query) for method, path in routes}
        assert {path for path, answer in answers.items() if answer.status_code != 401} == {"/healthz", "/readyz"}
    page = shop.http.get("/", headers={"Authorization": ""})
    assert page.status_code == 200 and "default-src 'none'" in page.headers["content-security-policy"]
    assert "unsafe" not in page.headers["content-security-policy"]
    assert shop.http.get("/console/..%2Fapp.py").status_code == 404


def test_a_reader_changes_nothing_and_an_approver_only_closes_waits(shop):
    for method, path, _ in operations(shop):
        allowed = {r for r in SECRETS if shop.http.request(method, path, headers=bearer(r)).status_code != 403}
        if method == "post":
            assert allowed == ({"admin", "approver"} if re.search("/waits/|/feedback", path) else {"admin"}), path
    assert shop.http.get("/api", headers=bearer("reader")).json()["name"] == "rex"


def test_other_hosts_and_origins_are_refused_unless_they_are_named(shop):
    def ask(**headers):
        return shop.http.get("/api", headers=headers)

    assert "--allow-host" in refused(ask(Host="rebound.example"), 403)
    for origin in ("https://other.example", "null", "http://127.0.0.1:1", "https://chat.example.other.example"):
        assert "--allow-origin" in refused(ask(Origin=origin), 403)
    assert ask(Host="logos.example", Origin="https://logos.example").is_success
    assert ask(Host=f"localhost:{shop.port}").is_success and ask(Origin=shop.url).is_success
    assert ask(Origin="https://chat.example").headers["access-control-allow-origin"] == "https://chat.example"
    leave = {"Origin": "https://chat.example", "Access-Control-Request-Method": "POST", "Authorization": ""}
    assert shop.http.options("/api/sessions", headers=leave).is_success


def test_a_wrong_request_names_the_cause_and_changes_nothing(shop):
    def start(**options):
        return shop.http.post("/api/sessions", **options)

    before = shop.get("/sessions")
    for field in ("model", "tools", "config"):
        assert field in refused(start(json={"prompt": "Hi.", field: "shop.py"}), 400)
    assert "Choose from: shop" in refused(start(json={"prompt": "Hi.", "agent": "./logos.toml"}), 404)
    assert "empty" in refused(start(json={"prompt": " "}), 400)
    assert "not a PNG" in refused(start(json={"prompt": "Hi.", "images": ["aGk="]}), 400)
    assert "Content-Type" in refused(start(data={"prompt": "Hi."}), 400)
    as_json = {"Content-Type": "application/json"}
    for body in (b"{", b"[" * 100_000, b'{"prompt": "\xff"}', b'{"\\ud800": 1}'):
        assert refused(start(content=body, headers=as_json), 400)
    assert "16 MB" in refused(start(content=(b" " * 2**20 for _ in range(17)), headers=as_json), 413)
    assert "16 MB" in refused(start(content=b" " * (2**24 + 1), headers=as_json), 413)
    assert "cannot be an event's type" in refused(
        shop.http.post("/api/sessions/x/events", json={"type": "agent.set"}), 400
    )
    assert "no session named" in refused(shop.http.get("/api/sessions/nowhere/stream"), 404)
    assert shop.get("/sessions") == before


def test_plugins_are_listed_and_restarted_and_metrics_count_the_work(shop):
    def processes():
        return {pid for p in shop.get("/agents/shop/plugins") if p["name"] == "shop" for pid in p["processes"]}

    def metric(name, **labels):
        samples = [s for found in text_string_to_metric_families(shop.http.get("/metrics").text) for s in found.samples]
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    calls, tokens = metric("logos_calls_total", kind="tool", status="ok"), metric("logos_tokens_total")
    usage = shop.post("/sessions", prompt="count 3")["usage"]
    assert metric("logos_calls_total", kind="tool", status="ok") == calls + 3
    assert metric("logos_tokens_total") == tokens + usage["tokens"]
    assert metric("logos_sessions", status="waiting") == len(shop.get("/sessions", status="waiting")["sessions"])

    old = processes()
    assert old
    shop.post("/agents/shop/plugins/shop/restart")
    until(lambda: not any(map(is_alive, old)))
    assert shop.post("/sessions", prompt="echo back")["output"] == "It said: back" and processes()
    assert "Did you mean 'shop'" in refused(shop.http.post("/api/agents/shop/plugins/shop.py/restart"), 400)


def test_a_client_that_never_reads_holds_up_neither_the_session_nor_other_clients(shop):
    shop.post("/sessions", prompt="Hello.", session="flood")
    with serving.never_reading(shop, "flood", 3):
        for _ in range(16):
            shop.post("/sessions/flood/events", type="filler.added", create=True, content="x" * 2**19)
        result = shop.post("/sessions/flood/messages", prompt="count 5")
        assert len(shop.events("flood")) == result["seq"]
        assert "logos_streams 3.0" in shop.http.get("/metrics").text
    until(lambda: "logos_streams 0.0" in shop.http.get("/metrics").text)


def test_two_hundred_streams_resume_after_a_kill_with_nothing_lost_or_repeated(shop):
    figures = asyncio.run(serving.streams(shop, clients=200, sessions=2, steps=10, kills=1))
    assert figures["reconnections"] == 200 and figures["clients that differ from the log"] == 0


def test_generated_requests_find_no_server_error(shop):
    figures = serving.fuzz(shop, examples=2, phases="fuzzing")
    assert figures["operations"] == len(list(operations(shop))) and figures["tracebacks"] == 0


def test_by_default_it_keeps_a_private_token_and_stops_cleanly(tmp_path, cli):
    with Shop(tmp_path, LOGOS_TOKENS="") as shop:
        token, site = shop.announced["token"], tmp_path / ".logos/log.db-site"
        assert shop.url.startswith("http://127.0.0.1:") and shop.http.get("/api").status_code == 401
        for path in (site / "token", site, tmp_path / ".logos/log.db", tmp_path / ".logos/log.db-wal"):
            assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
        taken = cli("serve", "--port", shop.port)
        assert taken.returncode == 2 and "Choose another --port" in taken.stderr

        shop.http.headers["Authorization"] = f"Bearer {token}"
        shop.http.post("/api/sessions?rest=true", json={"prompt": "Hello.", "session": "s"})
        children = family(shop.process.pid)
        with shop.http.stream("GET", "/api/sessions/s/stream") as response:
            chunks = response.iter_bytes()
            assert next(chunks)
            shop.process.send_signal(signal.SIGINT)
            assert shop.process.wait() == 0
            list(chunks)  # It raises if the stream was cut, and not ended.
        until(lambda: not any(is_alive(child.pid) for child in children))
        assert shop.errors.read_text().startswith("Stopped.")
        (site / "token").write_text(f"\ufeff{token}\r\n")
        shop.start()
        assert shop.announced["token"] == token


@pytest.mark.parametrize(
    ("tokens", "problem"),
    [
        ([], "always needs a token"),
        (["s" * 20], "not NAME:ROLE:SECRET"),
        (["ana:aprover:" + "s" * 20], "Did you mean 'approver'"),
        (["ana:admin:sssss"], "16 or more"),
        (["ana:admin:" + "s" * 20, "bo:reader:" + "s" * 20], "secret of an earlier one"),
    ],
)
def test_a_wrong_token_is_refused_without_being_shown(tokens, problem):
    with pytest.raises(UsageError, match=problem) as error:
        http_app(TestRuntime(), tokens=tokens)
    assert "sssss" not in str(error.value)


@pytest.mark.anyio
async def test_it_can_be_mounted_in_your_own_app(monkeypatch):
    rt, app = TestRuntime([Agent("greeter", model=Script("Hello."))]), FastAPI()
    app.get("/mine")(lambda: "mine")
    app.mount("/logos", http_app(rt, tokens=TOKENS))
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost") as http:
        assert (await http.get("/logos/readyz")).status_code == 503 and (await http.get("/logos/healthz")).is_success
        async with rt:
            assert (await http.get("/mine")).json() == "mine" and (await http.get("/logos/readyz")).is_success
            assert (await http.get("/logos/")).is_success and (await http.get("/logos/api")).status_code == 401
            http.headers.update(bearer("admin"))
            await http.post("/logos/api/sessions?rest=true", json={"prompt": "Hi.", "session": "a/b"})
            assert (await http.get("/logos/api/sessions/a%2Fb")).json()["output"] == "Hello."
            monkeypatch.setattr(streams, "MAX_STREAMS", 0)
            assert "limit" in refused(await http.get("/logos/api/sessions/a%2Fb/stream"), 429)


@pytest.mark.anyio
async def test_a_workflow_takes_arguments_and_its_childs_wait_is_closed_at_the_root():
    asker = Agent("asker", model=Script(ToolCall("ask_user", {"question": "Which?"}), "Thanks."), tools=["ask_user"])

    @workflow
    async def survey(ctx, topic: str) -> str:
        return f"{topic}: {(await ctx.run(asker, topic)).output}"

    async with TestRuntime([survey]) as rt:
        transport = httpx2.ASGITransport(http_app(rt, tokens=TOKENS))
        async with httpx2.AsyncClient(transport=transport, base_url="http://localhost/api") as http:
            http.headers.update(bearer("admin"))
            assert "`args`" in refused(await http.post("/sessions", json={"prompt": "Tea."}), 400)
            started = await http.post("/sessions?rest=true", json={"args": {"topic": "Tea"}, "session": "s"})
            [wait], [child] = started.json()["waits"], (await http.get("/sessions?parent=s")).json()["sessions"]
            assert child["opening"] == "Tea" and "~w" in wait["id"]
            done = await http.post(f"/sessions/s/waits/{wait['id']}/answer?rest=true", json={"text": "Green."})
            assert done.json()["output"] == "Tea: Thanks."


@pytest.mark.anyio
async def test_of_many_new_sessions_with_one_name_one_is_made_and_its_repeat_adds_nothing(any_log):
    async with contextlib.AsyncExitStack() as stack:
        clients = []
        for name in ("one", "other"):
            rt = await stack.enter_async_context(Runtime(agents=[Agent(name, model=Script(name, name))]))
            transport = httpx2.ASGITransport(http_app(rt, tokens=TOKENS))
            client = httpx2.AsyncClient(transport=transport, base_url="http://localhost", headers=bearer("admin"))
            clients.append(await stack.enter_async_context(client))

        def start(number):
            body = {"prompt": f"I am {number}.", "session": "s", "new": True}
            headers = {"Idempotency-Key": str(number)}
            return clients[number % 2].post("/api/sessions?rest=true", json=body, headers=headers)

        answers = await asyncio.gather(*map(start, range(8)))
        statuses = [answer.status_code for answer in answers]
        assert sorted(statuses) == [200] + [409] * 7
        first = statuses.index(200)
        assert (await start(first)).json()["output"] == (await rt.get("s")).agent == ("one", "other")[first % 2]
        assert [event.content["text"] for event in await events(rt, "s", "message.received")] == [f"I am {first}."]


def test_a_typed_result_is_json_only_if_that_changes_nothing(shop):
    def typed(text):
        return shop.http.post("/api/console/typed", json={"text": text, "settles": True})

    for text in ("4471e12", "12.50", "1E5", "007", "-0", "1e400", "NaN", "false", "0.1234567890123456789", "9" * 2000):
        assert json.loads(typed(text).json()) == text
    for text in ("12", "12.5", "1.0", "null", "true", '"12"', "9" * 30, '{"a":[1.5,false,12345678901234567890123]}'):
        assert typed(text).json() == text
    for text in ('{"id": 4471e12}', "[12.50]", "[1e400]"):
        assert "to keep it as typed" in refused(typed(text), 400)


def test_a_page_of_waits_has_its_kinds_and_those_of_children_and_loads_no_other_session(monkeypatch):
    async def pages():
        asker = Agent("asker", model=Script(ToolCall("ask_user", {"question": "Which?"})), tools=["ask_user"])
        lead = Agent("lead", model=Script(ToolCall("asker", {"task": "Ask."})), tools=[asker])
        sleeper = Agent("sleeper", model=Script(ToolCall("sleep", {"seconds": 3600})), tools=["sleep"])
        async with TestRuntime() as rt:
            ran = [await rt.run(agent, "Go.") for agent in (asker, lead, sleeper, sleeper)]
            loaded = []
            monkeypatch.setattr(reading, "load", lambda store, name: loaded.append(name) or load(store, name))
            page = await rt.waits(["question", "doubt"], limit=1)
            assert [(one.session, one.agent, [one.wait]) for one in page.waits] == [
                (ran[1].session, "lead", ran[1].waits)
            ]
            assert (page.next, {name.partition("~")[0] for name in loaded}) == (1, {ran[1].session})
            rest = await rt.waits(offset=1)
            assert ([one.session for one in rest.waits], rest.next) == ([one.session for one in ran[2::-1]], None)

    asyncio.run(pages())
