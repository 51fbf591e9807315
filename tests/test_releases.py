"""What a release stored opens, verifies and resumes in every later one, under the program that stored it.

The files in `releases/N` were written by release N. Never write them again: mend the code, or add a migration.
"""

import gzip
import json
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest
from releases.surface import surface
from support import ROOT, Ledger, events

from logos import Conflict, Image, Runtime, session
from logos.events.event import Type
from logos.tools.loader import import_module

KILLED = {"cut-off", "collected"}  # Their calls were in flight, so they are not in the PostgreSQL dump.
UNRELEASED = set()  # Types of event for the next release's folder.

pytestmark = pytest.mark.anyio


class Release:
    def __init__(self, folder):
        self.folder, self.number = folder, int(folder.name)
        expected = json.loads((folder / "expected.json").read_text())
        self.heads, self.sessions, self.types = expected["heads"], expected["sessions"], expected["types"]
        self.export = gzip.decompress((folder / "export.jsonl.gz").read_bytes())


RELEASES = [Release(file.parent) for file in sorted(ROOT.glob("tests/releases/*/expected.json"))]


@pytest.fixture(params=RELEASES, ids=lambda release: release.number)
def release(request):
    return request.param


@pytest.fixture
def shop(release, tmp_path, monkeypatch):
    for part in ("project", "stored"):
        shutil.copytree(release.folder / part, tmp_path, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "shop", raising=False)
    yield import_module("shop")
    del sys.modules["shop"]


@pytest.fixture(params=["sqlite", "sqlite without its snapshots", "postgres"])
def log(request, release, shop, monkeypatch):
    if request.param == "postgres":
        import psycopg

        with psycopg.connect(url := request.getfixturevalue("database")) as db:
            db.execute(gzip.decompress((release.folder / "postgres.sql.gz").read_bytes()))
        return url
    monkeypatch.setattr(session, "FOLD_VERSION", session.FOLD_VERSION + (request.param != "sqlite"))
    return "log.db"


def within(log, by_session):
    return {name: value for name, value in by_session.items() if log == "log.db" or name not in KILLED}


def test_whatever_it_offered_is_still_offered(release):
    assert set((release.folder / "surface.txt").read_text().splitlines()) - set(surface()) == set()


def test_every_type_of_event_is_in_some_releases_log():
    stored = {type for release in RELEASES for type in release.types}
    assert {type for name, type in vars(Type).items() if name.isupper()} - stored == UNRELEASED


async def test_the_built_in_plugins_that_its_log_names_exist(release, shop):
    async with Runtime("log.db") as rt:
        logged = [event for name in release.heads for event in await events(rt, name)]

    assert {event.type for event in logged} == {*release.types} - {Type.EVALUATED}
    modules = {p["recipe"].get("module", "") for e in logged if e.type == "agent.set" for p in e.content["plugins"]}
    assert [import_module(module) for module in modules if module.startswith("logos.")]


async def test_it_opens_whole(release, log):
    async with Runtime(log) as rt:
        assert (await rt.history.verify(head=within(log, release.heads))).ok
        assert {one.session: [one.status, one.output] for one in await rt.sessions()} == within(log, release.sessions)
        exported = [json.loads(line) async for page in rt.history.export() for line in page.splitlines()]
        for name in ("done", "undone", "long", "fork", "team"):
            assert (await rt.history.context(name)).exact
        assert [memory.text for memory in await rt.memory.all({"user": "ada"})] == ["I live in Bergen."]
        assert (await rt.graph("orders")).get("A7")["cents"] == 5

    stored = [
        line for line in map(json.loads, release.export.splitlines()) if line["session"] in within(log, release.heads)
    ]
    assert [{key: now[key] for key in then} for then, now in zip(stored, exported, strict=True)] == stored


async def test_each_session_replays_as_it_ran(release, shop):
    async with Runtime("log.db", drive=False) as rt:
        replays = [await rt.history.replay(name) for name in release.sessions.keys() - {"inbox"}]
    assert [str(replay) for replay in replays if not replay.identical] == []


async def test_the_first_releases_replies_replay_though_their_calls_ran_at_once():
    async with Runtime(drive=False) as rt:
        imported = await rt.history.import_(
            gzip.decompress((RELEASES[0].folder / "calls-at-once.jsonl.gz").read_bytes())
        )
        replays = [await rt.history.replay(one.session) for one in imported]
    assert len(replays) == 12 and [str(replay) for replay in replays if not replay.identical] == []


async def test_its_open_waits_are_listed_and_its_words_are_found(log):
    async with Runtime(log) as rt:
        expected = {(one.session, wait.id) for one in await rt.sessions() for wait in one.waits}
        listed = await rt.waits()
        assert len(expected) >= 5 and {(one.session, one.wait.id) for one in listed.waits} == expected
        assert [one.session for one in (await rt.waits(["doubt"])).waits] == ["doubt"]
        assert await rt.history.search("bergen")
        every = await rt.sessions(recent=True)
        assert [one.updated for one in every if one.seq] == sorted(
            (one.updated for one in every if one.seq), reverse=True
        )
        ada = {one.session for one in every if one.vars.get("user") == "ada"}
        assert ada and {one.session for one in await rt.sessions(vars={"user": "ada"})} == ada


def test_each_session_can_be_shown(release, shop, cli):
    for name in release.sessions.keys() - {"inbox"}:
        shown = cli("show", name, "--log", "log.db")
        assert shown.returncode == 0 and shown.stdout, shown


async def test_the_console_can_draw_each_session_and_its_figures_agree(shop):
    async with Runtime("log.db") as rt:
        for one in (one for one in await rt.sessions() if one.seq):
            rows, stats = await rt.history.rows(one.session, 0, one.seq), await rt.history.stats(one.session)
            assert (stats.steps, stats.tokens) == (one.usage.steps, one.usage.tokens), one.session
            assert [(await rt.history.detail(one.session, row.seq)).first.seq for row in rows[-9:]] == [
                row.seq for row in rows[-9:]
            ]
            assert [found.wait for found in await rt.waiting(one.session)] == [*one.waits, *one.unsettled]


async def test_its_export_imports(release):
    async with Runtime() as rt:
        names = {one.session for one in await rt.history.import_(release.export)}
        assert names >= release.sessions.keys() - {"inbox"}  # That one has no event yet.
        assert (await rt.history.verify(head={name: release.heads[name] for name in names})).ok


async def test_it_resumes_and_repeats_nothing(release, log, shop):
    ledger = Ledger("ledger.txt")
    before = len(ledger.lines)
    Path("mended").touch()

    async with Runtime(log, shop.AGENTS) as rt:
        handles = [
            await rt.approve("approval"),
            await rt.approve("child"),
            await rt.settle("doubt", done="Sent."),
            await rt.answer("question", "A7"),
            await rt.emit("workflow", "parcel.arrived", "Whole"),
            await rt.send("long", "And the ladder?"),
        ]
        said = (await events(rt, "done", "message.received"))[1].content
        again = [said["text"], *(Image(one["media_type"], one["data"]) for one in said["images"])]
        handles.append(await rt.send("done", again, key="picture"))
        with pytest.raises(Conflict, match="something else"):
            await rt.send("done", "An old key does not cover a new request.", key="picture")
        results = [await handle.result() for handle in handles]
        results += [await rt.resume(name) for name in within(log, dict.fromkeys(["failed", "inbox", *KILLED]))]
        assert {result.status for result in results} == {"done"}
        assert len(await events(rt, "done", "message.received")) == 2
        assert (await rt.undo("approved")).status == "undone"
        assert (await rt.history.verify(head=within(log, release.heads))).ok

    made = Counter(" ".join(line.split()[:2]) for line in ledger.lines[before:])
    assert made.pop("email B2", 0) <= 1  # Its timer was set for an hour after the log was written.
    assert made == dict.fromkeys(["refund approval", "refund child", "refund inbox", "reverse approved"], 1)


@pytest.mark.parametrize("release", RELEASES[1:], ids=lambda release: release.number)
async def test_its_drivers_tenants_and_evaluations_go_on(log, shop):
    ledger = Ledger("ledger.txt")
    before = len(ledger.lines)

    async with Runtime(log, shop.AGENTS) as rt:
        for name in ("entry", "exceeded", "traced"):
            assert (await (await rt.approve(name)).result()).status == "done", name
        assert (await (await rt.deny("matched")).result()).status == "done"
        await rt.approve("block")
        for name in ("block", "finished block"):
            async with rt.session(name, policy=[shop.large]) as s:
                assert await shop.own_loop(s, name) == "Refunded 20000 cents."
        spent = await rt.run(shop.desk, shop.task(["refund", {"order": "x", "cents": 1}]), vars={"tenant": "globex"})
        assert spent.status == "done"
        [evaluation] = await rt.history.evaluations()
        assert (await rt.history.evaluation(evaluation.name)).cases

    made = [line.split()[1] for line in ledger.lines[before:] if line.startswith("refund")]
    assert sorted(set(made) - {"inbox"}) == ["ZX-90417", "block", "entry", "exceeded", "x"]
    assert len(made) == len(set(made))
