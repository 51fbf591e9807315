"""Many workers on PostgreSQL, and plugins at other sites over NATS. The servers are real."""

import asyncio
import contextlib
import hashlib
import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from rigs.cluster import scenarios
from rigs.servers import Nats, free_port
from support import events, eventually, kill_tree, until

from logos import Agent, LogosError, Plugin, Runtime, ToolCall, UsageError, tool
from logos.events.event import Input
from logos.history.pruning import prune
from logos.store import Delivery, open_store
from logos.testing import Script

pytestmark = pytest.mark.anyio

TOOLS = """
    import os, pathlib, time
    from logos import NOT_DONE, Call, tool

    HERE = pathlib.Path(__file__).parent

    @tool(parallel=True)
    def pay(call: Call) -> str:
        with open(HERE / "ledger", "a") as ledger:
            ledger.write(f"paid at {os.environ['LOGOS_SITE'].rpartition('/')[2]}\\n")
        while not (HERE / "release").exists():
            time.sleep(0.005)
        return "paid"

    @pay.probe(settle=0)
    def was_paid() -> str:
        return "found" if (HERE / "ledger").exists() else NOT_DONE

    @tool(effect="read")
    def crunch(megabytes: int) -> str:
        import hashlib
        return hashlib.shake_128(hashlib.pbkdf2_hmac("sha256", b"a", b"b", 200_000)).hexdigest(megabytes * 500_000)
"""
MODEL = """
    from logos import Reply, ToolCall, model

    @model
    def payer(messages):
        return Reply(messages[-1].text) if messages[-1].role == "tool" else Reply(calls=[ToolCall("pay", {})])
"""


@pytest.fixture
def at(scripts, monkeypatch, tmp_path):
    """Starts a command at a site, and waits until it is up."""
    scripts.write("bank.py", TOOLS)
    scripts.write("payer.py", MODEL)
    scripts.write("logos.toml", 'model = "payer.py"\ntools = ["bank.py"]')

    def start(site, *args):
        with monkeypatch.context() as patch:
            patch.setenv("LOGOS_SITE", str(tmp_path / site))
            process = scripts.start(
                "-m", "logos", *args, "--json", *(["--log", f"{site}/log.db"] * (args[0] == "sites"))
            )
        if args[0] != "run":
            process.told = json.loads(process.stdout.readline() or pytest.fail(process.stderr.read()))
        return process

    return start


@pytest.fixture
def short_lease(monkeypatch):
    """Only for a test that waits for a site to be given up. On a busy machine, a live one can be silent this long."""
    monkeypatch.setenv("LOGOS_LEASE", "1")


async def site_wait(rt):
    return await eventually(lambda: waits(rt, "site"))


async def waits(rt, kind):
    return [wait for wait in (await rt.get("s")).waits if wait.kind == kind]


async def finished(rt):
    async def done():
        return (result := await rt.get("s")).status == "done" and result

    return await eventually(done)


@pytest.mark.usefixtures("short_lease")
async def test_an_owner_frozen_past_its_lease_is_replaced_and_its_receipt_is_closed_at_its_own_site(
    at, database, ledger, tmp_path
):
    first = at("a", "run", "Pay.", "--session", "s", "--log", database)
    until(lambda: ledger.lines)
    first.send_signal(signal.SIGSTOP)
    at("b", "worker", "--log", database)
    async with Runtime(database, drive=False) as rt:
        await site_wait(rt)
        (tmp_path / "release").touch()
        first.send_signal(signal.SIGCONT)
        assert (await finished(rt)).output == json.loads(first.communicate()[0])["output"] == "paid"
        assert len(await events(rt, "s", "turn.ended")) == 1
    assert ledger.lines == ["paid at a"]


@pytest.mark.usefixtures("short_lease")
async def test_a_site_that_is_gone_for_good_is_declared_dead_and_its_call_goes_to_the_probe(
    at, database, ledger, scripts
):
    first = at("a", "run", "Pay.", "--session", "s", "--log", database)
    until(lambda: ledger.lines)
    kill_tree(first.pid)
    at("b", "worker", "--log", database)
    async with Runtime(database, drive=False) as rt:
        [wait] = await site_wait(rt)
        assert scripts.json("sites", "--log", database) == {wait.site: ["s"]}
        assert scripts.json("sites", "dead", wait.site, "--log", database)["calls"] == 1
        assert (await finished(rt)).output == "found"
    assert ledger.lines == ["paid at a"]


async def test_at_the_same_site_a_killed_owner_is_replaced_without_waiting_for_its_lease(
    at, database, ledger, monkeypatch
):
    monkeypatch.setenv("LOGOS_LEASE", "9999")
    first = at("a", "run", "Pay.", "--session", "s", "--log", database)
    until(lambda: ledger.lines)
    kill_tree(first.pid)
    assert json.loads(at("a", "run", "Pay.", "--session", "s", "--log", database).communicate()[0])["output"] == "found"


async def test_an_input_sits_out_an_outage_that_began_before_it(postgres, database):
    name = psycopg.conninfo.conninfo_to_dict(database)["dbname"]
    with psycopg.connect(postgres.url("postgres"), autocommit=True) as admin:
        async with Runtime(database) as rt:
            admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
            admin.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s", [name])
            emitting = asyncio.create_task(rt.emit("s", "noted", 1, create=True))
            assert not (await asyncio.wait([emitting], timeout=0.3))[0]
            admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
            await (await emitting).result()
            assert len(await events(rt, "s", "noted")) == 1


@pytest.mark.parametrize("arrives", [True, False])
async def test_an_input_whose_commit_has_an_unknown_outcome_is_stored_once(database, arrives):
    """A proxy cuts the connection at a COMMIT, before the server has it or after."""
    cuts, port = [], psycopg.conninfo.conninfo_to_dict(database)["port"]

    async def pipe(source, sink, other):
        with contextlib.suppress(OSError):
            while data := await source.read(65536):
                if cuts and b"COMMIT" in data:
                    cuts.pop()
                    other.close()
                    sink.write(data if arrives else b"")
                    break
                sink.write(data)
        sink.close()

    async def proxy(reader, writer):
        server = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(pipe(reader, server[1], writer), pipe(server[0], writer, server[1]))

    server = await asyncio.start_server(proxy, "127.0.0.1", 0)
    async with server, Runtime(database.replace(port, str(server.sockets[0].getsockname()[1]))) as rt:
        cuts.append(True)
        await (await rt.emit("s", "noted", 1, create=True)).result()
        assert (cuts, len(await events(rt, "s", "noted"))) == ([], 1)


def remote(*script):
    return Agent(model=Script(*script), tools=[Plugin("bank", remote=True)])


async def test_a_tool_at_another_site_returns_20_mb_over_tls_with_a_password(at, tmp_path):
    subject = ["-subj", "/CN=bus", "-addext", "subjectAltName=IP:127.0.0.1", "-days", "2"]
    keys = [
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:prime256v1",
        "-nodes",
        "-keyout",
        "key.pem",
        "-out",
        "ca.pem",
    ]
    subprocess.run(["openssl", "req", "-x509", *keys, *subject], check=True, capture_output=True)
    with contextlib.closing(
        Nats("--tls", "--tlscert", "ca.pem", "--tlskey", "key.pem", "--user", "ada", "--pass", "p@ss")
    ) as nats:
        bus = f"tls://ada:p%40ss@127.0.0.1:{nats.port}?ca={tmp_path}/ca.pem"
        at("far", "sites", "serve", "bank.py", "--bus", bus)
        async with Runtime(bus=bus) as rt:
            assert (
                await rt.run(remote(ToolCall("crunch", {"megabytes": 20}), "Done."), "Go.", session="s")
            ).output == "Done."
            [result] = [
                e.content["value"] for e in await events(rt, "s", "call.finished") if e.data["name"] == "crunch"
            ]
        assert result == hashlib.shake_128(hashlib.pbkdf2_hmac("sha256", b"a", b"b", 200_000)).hexdigest(10_000_000)
        for wrong, cause in [(bus.replace("p%40ss", "guess"), "credentials"), (bus.partition("?")[0], "certificate")]:
            with pytest.raises(LogosError, match=cause) as refusal:
                await Runtime(bus=wrong).__aenter__()
            assert "guess" not in str(refusal.value)


@pytest.mark.usefixtures("short_lease")
async def test_two_sites_share_the_calls_and_results_outlast_a_restart_of_the_bus(at, nats, ledger, tmp_path):
    for site in "ab":
        at(site, "sites", "serve", "bank.py", "--bus", nats.url)
    agent = remote([ToolCall("pay", {})] * 4, "Done.")
    async with Runtime(agents=[agent], bus=nats.url) as rt:
        await eventually(lambda: rt._do(lambda ops: len(ops.engine.executors.cluster.remotes._serving("bank")) == 2))
        handle = await rt.start(agent, "Go.", session="s")
        await eventually(lambda: len(ledger.lines) == 4)
        nats.stop()
        (tmp_path / "release").touch()
        assert {wait.kind for wait in (await handle.result()).waits} == {"site"}
        nats.start()
        await finished(rt)
    assert sorted(ledger.lines) == ["paid at a"] * 2 + ["paid at b"] * 2
    until(lambda: not [path for path in tmp_path.glob("[ab]/log.db-site/receipts/*/*") if path.stat().st_size])


async def test_a_call_waits_for_a_site_to_serve_it_and_a_cancel_reaches_that_site(at, nats, ledger):
    site = at("a", "sites", "serve", "bank.py", "--bus", nats.url)
    agent = remote(ToolCall("pay", {}), "Done.")
    async with Runtime(agents=[agent], bus=nats.url) as rt:
        site.terminate()
        site.wait()
        [wait] = (await rt.run(agent, "Go.", session="s")).waits
        assert (wait.kind, ledger.lines) == ("capability", [])
        at("a", "sites", "serve", "bank.py", "--bus", nats.url)
        await eventually(lambda: ledger.lines)
        assert (await rt.cancel("s")).status == "cancelled"


async def test_without_a_bus_a_remote_plugin_runs_here_if_its_code_is_here(at):
    async with Runtime() as rt:
        assert (await rt.run(remote(ToolCall("crunch", {"megabytes": 0}), "Done."), "Go.")).status == "done"
        with pytest.raises(UsageError, match="Pass --bus"):
            await rt.run(Agent(model=Script(), tools=[Plugin("absent.py", remote=True)]), "Go.")


@pytest.mark.parametrize(
    ("flag", "address", "cause"),
    [
        ("--log", "postgresql://ada:hunter2@127.0.0.1:{}/x", "cannot be reached"),
        ("--log", "postgresql://ada:hunter2@127.0.0.1:{}/x?nonsense=1", "not a PostgreSQL address"),
        ("--log", "postgresql://127.0.0.1:{}/x?password=a@hunter2", "cannot be reached"),
        ("--log", "postgresql://ada@127.0.0.1:hunter2@127.0.0.1:{}/x", "not a PostgreSQL address"),
        ("--bus", "nats://ada:hunter2@127.0.0.1:{}", "cannot be reached"),
        ("--bus", "nats://127.0.0.1:a/hunter2@127.0.0.1:{}", "not the address of a bus"),
        ("--bus", "nats://127.0.0.1:hunter2#@127.0.0.1:{}", "not the address of a bus"),
        ("--bus", "http://ada:hunter2@127.0.0.1:{}", "not the address of a bus"),
    ],
)
def test_a_wrong_address_is_named_without_its_password(cli, flag, address, cause):
    done = cli("emit", "s", "noted", flag, address.format(free_port()))
    assert done.returncode and cause in done.stderr and "hunter2" not in done.stderr


async def test_an_input_that_arrives_during_a_prune_is_kept(database, monkeypatch):
    async with Runtime(database) as rt:
        await rt.run(Agent(model=Script("Done.")), "Go.", session="s")
    pruner, other, thread = open_store(database), open_store(database), ThreadPoolExecutor(1)
    delete, sent = pruner.delete, []

    def send():
        with other.transaction():
            return other.deliver(Delivery("s", Input("noted", {}, "late")))

    def delete_after_an_input(name):
        sent.append(thread.submit(send))
        until(lambda: sent[0].done() or pruner._query("SELECT 1 FROM pg_locks WHERE NOT granted"))
        delete(name)

    monkeypatch.setattr(pruner, "delete", delete_after_an_input)
    with contextlib.closing(pruner), contextlib.closing(other), thread:
        assert prune(pruner, 2**40, False).removed == ["s"] and sent[0].result()
        assert [input.content for _, input in other.inbox("s")] == ["late"]


async def test_a_migrated_log_has_its_waits_keys_and_forks(database, scripts, ledger):
    @tool(approval=True)
    def pay() -> None:
        ledger.add("paid")

    agent = Agent(model=Script(ToolCall("pay", {}), "Done."), tools=[pay])
    async with Runtime() as rt:
        await rt.emit("s", "noted", "large " * 9000, key="once", create=True)
        await rt.run(agent, "Go.", session="s")
        await (await rt.fork("s", 3, session="f")).result()
        before = [await events(rt, name) for name in "sf"]
    assert scripts.json("migrate", database)["sessions"] == 2
    assert "has sessions already" in scripts.logos("migrate", database).stderr
    async with Runtime(database, [agent]) as rt:
        await rt.emit("s", "noted", "large " * 9000, key="once")
        assert [await events(rt, name) for name in "sf"] == before
        assert (await (await rt.approve("s")).result()).status == "done"
    assert ledger.lines == ["paid"]


async def test_killed_workers_and_restarted_servers_repeat_nothing_and_lose_nothing(postgres, nats, tmp_path):
    with scenarios.Cluster(tmp_path, postgres, nats) as cluster:
        found = await scenarios.chaos(cluster, 20, ["kill a machine", "restart PostgreSQL"])
    assert not any(found["violations"].values()), found
    assert found["effects"] >= 60


async def test_nobody_is_asked_twice_in_a_rolling_deploy(postgres, nats, tmp_path):
    with scenarios.Cluster(tmp_path, postgres, nats) as cluster:
        found = await scenarios.deploy(cluster, 12, machines=2)
    assert not any(found["violations"].values()), found
    assert found["refunds by version"]["new"] >= 4
