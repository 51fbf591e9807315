"""One suite for both stores."""

import contextlib
import functools
import sqlite3
import threading

import psycopg
import pytest
from support import until

from logos import Event, UsageError
from logos.events.event import Delivery, Input, is_erased
from logos.history.search import search
from logos.store import Filter, StoreError, Summary, blobs, open_store, schema

DONE = Summary("agent", "done")


@pytest.fixture
def connect(any_log):
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(contextlib.closing(open_store(any_log)))


def append(store, name, *contents, summary=DONE, release=True, **options):
    with store.transaction():
        lease = store.claim(name)
        events = [Event(name, lease.seq + n, "noted", 1.5, None, {"n": n}, c) for n, c in enumerate(contents, 1)]
        store.commit(lease, events, summary, release=release, **options)
    return events


def test_whatever_is_committed_reads_back(connect):
    store, name = connect(), "ünï %s ? '\\"
    events = append(store, name, None, {"text": "nul \0 and 💥"}, {"value": "large " * 50_000}, 0, [], *range(20))
    assert connect().read(name) == events
    assert (store.read(name, 2, 3), store.read(name, types={"other"}), store.head(name)) == (events[1:3], [], 25)


def test_a_transaction_that_fails_keeps_nothing(connect):
    store = connect()
    with pytest.raises(ZeroDivisionError), store.transaction():
        store.deliver(Delivery("s", Input("noted"), "key"))
        _ = 1 / 0
    assert not store.exists("s") and not store.has_key("s", "key")


def test_an_input_with_a_key_is_stored_once_and_leaves_the_inbox_with_its_commit(connect):
    store = connect()
    with store.transaction():
        stored = [
            store.deliver(Delivery("s", Input("noted", {}, n), key)) for n, key in enumerate(["a", "a", None, None])
        ]
    inbox = store.inbox("s")
    assert (stored, [input.content for _, input in inbox]) == ([True, False, True, True], [0, 2, 3])
    assert [row.name for row in store.unread()] == ["s"]
    append(store, "s", taken=[id for id, _ in inbox])
    assert store.unread() == []


def test_a_session_has_one_owner_until_it_lets_go_or_is_gone(connect):
    first, second = connect(), connect()
    append(first, "s", 1, summary=Summary("agent", "running", 0.0), release=False)
    with second.transaction():
        assert second.claim("s") is None
    assert second.due(1, ["agent"]) == []
    first.close()
    assert [row.name for row in second.due(1, ["agent"])] == ["s"]
    assert append(second, "s", 2)[0].seq == 2


def test_work_is_found_by_agent_time_and_status(connect):
    store = connect()
    for name, summary in {
        "a": Summary("x", "waiting", 5.0),
        "a~1": DONE,
        "b": Summary("y", "waiting", 1.0, True),
    }.items():
        append(store, name, 1, summary=summary)
    assert [[row.name for row in store.due(now, ["x"])] for now in (4, 5)] == [[], ["a"]]
    assert [row.name for row in store.unfinished()] == ["a", "b"]
    assert [row.name for row in store.sessions(Filter("done"), inner=True)] == ["a~1"]
    assert ([row.name for row in store.kin("a")], store.stalled(["y"])) == (["a~1"], {"b": 1})


def test_another_connections_write_is_noticed(connect):
    watcher, writer = connect(), connect()
    watcher.changed()
    append(writer, "s", 1)
    writer.changed()
    until(watcher.changed)


def test_a_fork_shares_its_parents_past_and_keeps_it_from_being_deleted(connect):
    store = connect()
    append(store, "s", "a", "b", "c", snapshot=b"late")
    with store.transaction():
        store.fork("s", 2, "f", "agent")
    append(store, "f", "d")
    assert [event.content for event in store.read("f")] == ["a", "b", "d"]
    assert (store.snapshot("s"), store.snapshot("f"), store.lineage("f")) == (b"late", None, ("s", 2))
    with pytest.raises(UsageError, match="its fork f"), store.transaction():
        store.delete("s")


def test_search_finds_stems_and_phrases_and_forgets_what_is_erased(connect):
    store = connect()
    append(store, "s", {"text": "The refunds went to ada@example.org"}, {"text": "org ada example " + "pad " * 9000})
    assert [[e.seq for e in store.search(text)] for text in ("the refund", "ada@example.org", "'&| (")] == [
        [1],
        [1],
        [],
    ]
    with store.transaction():
        store.erase("s", [1, 2])
    store.scrub()
    assert store.search("ada") == [] and all(map(is_erased, store.read("s")))


FOUND = {  # A text, the searches that find it, and those that must not.
    " ".join(f"INV-{n}" for n in range(1000, 1500)): (["INV-1400", "inv-1499 1000", "INV-140"], ["1400-1401"]),
    " ".join(f"w{n}" for n in range(60_000)) + " far@end.org": (["far@end.org", "w59999"], ["end@far"]),
    "注文番号88412を確認": (["88412", "注文", "番", "番号88412", "\uff18\uff18\uff14\uff11\uff12"], ["8412", "文注"]),
    "주문번호77301을 เลขที่55210แล้ว הזמנה66120 №33019 ٤٢٤٢": (["77301", "번호", "55210", "66120", "33019", "4242"], []),
    "Straße Café Acme™ re\xadturned ﬁles": (["STRASSE", "cafe\u0301", "acme", "returns", "file"], ["turned"]),
    "generously authorized": (["generous", "gen", "generousl", "authoriz gener"], ["general", "erous"]),
    " ".join("წიგნი" + "".join(chr(0x10D0 + int(d)) for d in str(n)) for n in range(41_000)): (["წიგნიბბ"], ["წიგნო"]),
    "किताब 4471e12 v1.10 50%_off": (["किताब", "4471e12", "v1.10", "50%_off", "4471"], ["कातिब", "471", "v1.2"]),
}  # fmt: skip


def test_both_stores_find_the_same_in_long_texts_and_in_any_script(connect):
    store = connect()
    append(store, "s", *({"text": text} for text in FOUND))
    for seq, (hits, misses) in enumerate(FOUND.values(), 1):
        assert {text: [e.seq for e in store.search(text)] for text in hits + misses} == {
            text: [seq] if text in hits else [] for text in hits + misses
        }
    append(store, "t", {"text": "あ" * 500 + "番号99001を"})
    assert "INV-1400" in search(store, "inv-1400")[0].text and "99001" in search(store, "99001")[0].text


def test_whole_words_come_before_prefixes_and_hits_are_counted_and_paged(connect):
    store = connect()
    append(store, "s", {"text": "INV-1400"}, {"text": "pad " * 99 + "INV-140"}, {"text": "pad " * 99 + "inv-1401"})
    first, rest = search(store, "inv-140", limit=1), search(store, "inv-140", "s", offset=1)
    assert ([hit.seq for hit in first], first.total, first.next) == ([2], 3, 1)
    assert ([hit.seq for hit in rest], rest.total, rest.next) == ([1, 3], 3, None) and "1401" in rest[1].text


def test_a_filter_on_vars_uses_an_index(connect, monkeypatch):
    store, plans = connect(), []
    append(store, "s", {"text": "parcel"})
    store.search("parcel")
    query, explain = store._query, "EXPLAIN" if store.url else "EXPLAIN QUERY PLAN"

    def explained(sql, *values):
        if "IN (SELECT session FROM vars" in sql:
            plans.append(str(query(f"{explain} {sql}", *values)))
        return query(sql, *values)

    monkeypatch.setattr(store, "_query", explained)
    which = Filter(vars={"tenant": "acme"})
    assert store.sessions(which, limit=9) == store.waits(None, 9, 0, which) == store.search("parcel", which=which) == []
    assert len(plans) >= 3 and all("vars_by_digest" in plan or "vars_pkey" in plan for plan in plans), plans
    assert "vars_by_digest" in plans[0]


def test_open_waits_are_indexed_through_forks_copies_and_deletion(connect):
    store = connect()
    opened = [("wait.opened", {"kind": kind}) for kind in ("doubt", "approval", "child", "approval")]
    forked = [("session.forked", {}), ("wait.opened", {"kind": "timer"})]

    def commit(name, events):
        lease = store.claim(name)
        events = [Event(name, lease.seq + n, type, 1.5, None, data) for n, (type, data) in enumerate(events, 1)]
        store.commit(lease, events, DONE, release=True)

    with store.transaction():
        commit("s", opened)
        commit("s", [("wait.closed", {"wait": 2})])
        store.fork("s", 4, "f", "agent")
        commit("f", forked)
        store.restore("copy", store.sealed("f"), DONE)
    assert store.waits(None, 9) == [("copy", 6), ("f", 6), ("s", 1), ("s", 4)]
    assert (store.waits(["doubt", "child"], 9), store.waits(["timer", "approval"], 1, 1)) == ([("s", 1)], [("f", 6)])
    with store.transaction():
        store.delete("copy")
    assert store._query("SELECT count(*) FROM waits WHERE kind = 'timer'") == [(1,)]


def test_nobody_writes_to_sqlite_until_anothers_commit_has_made_its_checkpoint(monkeypatch):
    class Checkpointing(sqlite3.Connection):
        def execute(self, sql, *parameters):
            cursor = super().execute(sql, *parameters)
            if sql == "COMMIT":  # SQLite has let go of its own lock, as it does before a checkpoint.
                with pytest.raises(StoreError, match="kept it locked"):
                    append(second, "early", 1)
            return cursor

    with contextlib.closing(open_store("log.db")) as second:
        monkeypatch.setattr(schema, "BUSY_SECONDS", 0)
        monkeypatch.setattr(sqlite3, "connect", functools.partial(sqlite3.connect, factory=Checkpointing))
        with contextlib.closing(open_store("log.db")) as first:
            append(first, "s", 1)
        append(second, "late", 1)
        assert [row.name for row in second.sessions()] == ["late", "s"]


def test_many_may_create_the_log_at_once(any_log):
    start, opened = threading.Barrier(8), []

    def create():
        start.wait()
        with contextlib.closing(open_store(any_log)) as store:
            opened.append(append(store, threading.current_thread().name, 1))

    threads = [threading.Thread(target=create) for _ in range(8)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    assert len(opened) == 8


def test_a_newer_format_is_refused_by_name(database):
    open_store(database).close()
    with psycopg.connect(database) as db:
        db.execute("UPDATE logos.log SET format = 99")
    with pytest.raises(UsageError, match="format 99"):
        open_store(database)


def test_a_missing_column_is_not_blamed_on_the_disk(tmp_path):
    with contextlib.closing(open_store(path := str(tmp_path / "log.db"))) as store:
        with contextlib.closing(sqlite3.connect(path)) as db:
            db.execute("ALTER TABLE events RENAME COLUMN salt TO pepper")
        with pytest.raises(StoreError, match=r"no such column: salt.*tables are not as this version") as raised:
            append(store, "s", {"text": "Hi."})
            store.read("s")
    assert "disk" not in str(raised.value)


def test_a_very_long_value_is_kept_abridged_too_and_that_is_checked_and_erased(connect):
    store, text = connect(), "é" * 10**6 + "middle" + "z" * 2 * 10**6
    append(store, "s", {"value": text}, {"value": "short"})
    long, short = (event.content for event in store.read("s", abridged=True))
    assert len(long["value"]) + long["left_out"] == len(text) and "middle" not in long["value"]
    assert short == {"value": "short"} and store.read("s")[0].content == {"value": text}
    assert not store.sealed("s")[0].damage

    [(references,)] = store._query("SELECT blobs FROM events WHERE blobs IS NOT NULL")
    address, sql = blobs.abridged(references), "UPDATE blobs SET body = ? WHERE address = ?"
    [(body,)] = store._query("SELECT body FROM blobs WHERE address = ?", address)
    store._query(sql, blobs.pack(b'{"value":"forged"}'), address)
    assert store.sealed("s")[0].damage
    store._query(sql, body, address)

    with store.transaction():
        store.erase("s", [1])
    store.scrub()
    assert not store._query("SELECT 1 FROM blobs")
