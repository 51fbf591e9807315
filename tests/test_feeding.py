"""`emit --file`, `graph` and `promote`, and how the command line tells of flows and teams."""

import gzip
import io
import json
from pathlib import Path

import pytest

from logos import UsageError
from logos.cli.rows import Rows
from logos.cli.table import CsvOptions

CLEAN = 'room,co2,zip,on\n"Café, east",812.5,007,true\nhall,1200,,false\n'
ROWS = [
    {"room": "Café, east", "co2": 812.5, "zip": "007", "on": True},
    {"room": "hall", "co2": 1200, "zip": None, "on": False},
]
SAVED = {
    "clean.csv": CLEAN.encode(),
    "excel.csv": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "mac.csv": CLEAN.replace("\n", "\r").encode(),
    "windows.csv": CLEAN.encode("cp1252"),
    "unicode.txt": "room\tco2\tzip\ton\nCafé, east\t812.5\t007\tTRUE\nhall\t1,200\t\tFALSE".encode("utf-16"),
    "german.csv": "sep=;\nroom;co2;zip;on\nCafé, east;812,5;007;true\nhall;1.200;;false\n;;;\n".encode(),
    "titled.csv": ("Week 12\n\n" + CLEAN + CLEAN.partition("\n")[0] + "\n").encode(),
    "trailing.csv": CLEAN.replace("\n", ",\n").encode(),
    "lines.jsonl": "\r\n\r\n".join(map(json.dumps, ROWS)).encode("utf-8-sig"),
    "array.json": json.dumps(ROWS, indent=2).encode("utf-16"),
}


def read(name, saved, **options):
    return list(Rows(io.BytesIO(saved), name, options=CsvOptions(**options)))


def contents(cli, session="s", type="reading"):
    logged = map(json.loads, cli("show", session, "--json").stdout.splitlines())
    return [event["content"] for event in logged if event["type"] == type]


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_has_the_same_rows(name):
    assert read(name, SAVED[name]) == ROWS


def values(text, /, **options):
    return [tuple(row.values()) for row in read("a.csv", text.encode(), **options)]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("firm,sales\nShell,5\nTotal,7\nBP,3\nSum,1\n", [("Shell", 5), ("Total", 7), ("BP", 3), ("Sum", 1)]),
        ("id,a,b\nA,NA,NA\nB,1,2\n", [("A", None, None), ("B", 1, 2)]),
        ("name,2029,2030\nAnn,5,2000\nBob,7,8\n", [("Ann", 5, 2000), ("Bob", 7, 8)]),
        ("name,2029-01,2029-02\nAnn,5,6\n", [("Ann", 5, 6)]),
        ('name\n"Smith, Ann"\nBob\n', [("Smith, Ann",), ("Bob",)]),
        ("land,film\nNA,True\nNO,Heat\nSE,1.10\n", [("NA", "True"), ("NO", "Heat"), ("SE", "1.10")]),
        ("name,n\nNone,1\ntrue,2\nnull,3\n", [("None", 1), ("true", 2), ("null", 3)]),
        ("sku,n\n00123,1\n456,2\n789,3\n", [("00123", 1), ("456", 2), ("789", 3)]),
        ("film,n\n1917,1\nHeat,2\nTrue,3\n", [("1917", 1), ("Heat", 2), ("True", 3)]),
        ("a,b\nx,12.50\ny,3.10\n", [("x", 12.5), ("y", 3.1)]),
        ("a,price\nx,12.50\n", [("x", 12.5)]),
        ("v,conversion,release_fee\n21.50,1.10,2.10\n21.60,1.20,3.5\n", [(21.5, 1.1, 2.1), (21.6, 1.2, 3.5)]),
        ("ip;phone;b\n192.168.100.200;555 123 456;1,5\n", [("192.168.100.200", "555 123 456", 1.5)]),
        ("a,b\nx,0.12345678901234567890\n", [("x", "0.12345678901234567890")]),
        ("a;b\n" + "x;1.200\n" * 1500 + "y;0,5\n", [("x", 1200)] * 1500 + [("y", 0.5)]),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_no_row_is_dropped_and_no_value_changed_on_a_guess(text, rows):
    assert values(text) == rows


@pytest.mark.parametrize(
    ("text", "flag", "options", "rows"),
    [
        ("a;b\n1.200;15.000\n", "--decimal", {"decimal": ","}, [(1200, 15000)]),
        ("a;b\n1.200;1.5\n", "--decimal", {"decimal": "."}, [(1.2, 1.5)]),
        ("a;b\n1,5;1.5\n", "--decimal", {"decimal": ",", "text": ("b",)}, [(1.5, "1.5")]),
        ("a,b\n1,2\n3,-\n5,6\n", "--null '-'", {"null": ("-",)}, [(1, 2), (3, None), (5, 6)]),
        ("a,b\n1,2\n3,<5\n5,6\n", "--text 'b'", {"text": ("b",)}, [(1, "2"), (3, "<5"), (5, "6")]),
        ("v\n3.9\n3.10\n3.11\n", "--text 'v'", {"text": ("v",)}, [("3.9",), ("3.10",), ("3.11",)]),
        ("appVersion\n2.10\n3.12\n", "--text 'appVersion'", {"text": ("appVersion",)}, [("2.10",), ("3.12",)]),
        ("Release\n20.04\n22.10\n", "--text 'Release'", {"text": ("Release",)}, [("20.04",), ("22.10",)]),
        ("VERSION_NO\n1.70\n1.81\n", "--text 'VERSION_NO'", {"text": ("VERSION_NO",)}, [("1.70",), ("1.81",)]),
        ("Ann,,\nname,a,b\nBo,1,2\n", "Line 1 .* --header 2", {"header": 2}, [("Bo", 1, 2)]),
        ('a,b\nx,"1,2"\n', "--text", {"text": ("b",)}, [("x", "1,2")]),
        ("app,v\nx,1.10\ny,1.1\n", "--text 'v'", {"text": ("v",)}, [("x", "1.10"), ("y", "1.1")]),
        ("app,v\nx,1.10\ny,1.2.3\n", "--text 'v'", {"text": ("v",)}, [("x", "1.10"), ("y", "1.2.3")]),
        ("a,v\nx,2.50\ny,2.1\n", "--decimal .", {"decimal": "."}, [("x", 2.5), ("y", 2.1)]),
        ("a,b\n2.50,1.10\n2.1,1.9\n", "'a' --text 'b'", {"text": ("a", "b")}, [("2.50", "1.10"), ("2.1", "1.9")]),
        ("Smith, Ann\nLee, Bo\n", "may be no header", {"header": 1}, [("Lee", "Bo")]),
        ("name\nSmith, Ann\nLee, Bo\n", "--header 1", {"header": 1}, [("Smith, Ann",), ("Lee, Bo",)]),
        ("name\nAl\nSmith, Ann\nBo\nCy\n", "--header 1", {"header": 1}, [("Al",), ("Smith, Ann",), ("Bo",), ("Cy",)]),
        ("Staff\nname,town\nAnn,Oslo\n", "--header 2", {"header": 2}, [("Ann", "Oslo")]),
        ("Ann,12,13\nBob,14,15\n", "--header 1", {"header": 1}, [("Bob", 14, 15)]),
        ("2029-01-01,Ann\n2029-01-02,Bo\n", "--header 1", {"header": 1}, [("2029-01-02", "Bo")]),
        ("a;b, EUR\nx;1,5\n", "--delimiter", {"delimiter": ";"}, [("x", 1.5)]),
        ("a,b\nppm,lux\n1,2\n", "--skip 2", {"skip": (2,)}, [(1, 2)]),
        ("a,b\nx,1\ny,2\nTotal,3\n", "--skip 4", {"skip": (4,)}, [("x", 1), ("y", 2)]),
        ("a,b\nx,3\nTotal,3\n", "--skip 0", {"skip": (0,)}, [("x", 3), ("Total", 3)]),
        ("word\nyes\nword\n", "--skip 0", {"skip": (0,)}, [("yes",), ("word",)]),
    ],
)
def test_a_file_that_can_be_read_in_two_ways_names_the_flag_that_chooses(text, flag, options, rows):
    with pytest.raises(UsageError, match=flag):
        values(text)
    assert values(text, **options) == rows


def test_the_flags_reach_the_rows_and_each_choice_that_was_made_is_pointed_out(cli):
    Path("a.csv").write_bytes("Týden 12\nměsto;v;n\n;;ks\nPříbram;1.10;1.200\nŽďár;1.1;-\n".encode("cp1250"))
    flags = ["--header", "2", "--skip", "3", "--text", "v", "--decimal", ",", "--delimiter", ";", "--null", "-"]

    told = cli("emit", "--create", "s", "reading", "--file", "a.csv", *flags).stderr

    assert contents(cli) == [{"město": "Příbram", "v": "1.10", "n": 1200}, {"město": "Žďár", "v": "1.1", "n": None}]
    assert "read as cp1250" in told
    assert "no column 'w'" in cli("emit", "--create", "s", "reading", "--file", "a.csv", *flags, "--text", "w").stderr


def test_a_typeset_minus_is_a_minus_and_half_a_surrogate_pair_is_replaced():
    assert read("a.csv", "a;b\n\u22123,75;1\n".encode()) == [{"a": -3.75, "b": 1}]
    assert read("a.jsonl", b'{"a": "\\ud800"}\n') == [{"a": "\ufffd"}]


def test_a_title_that_is_left_out_is_quoted():
    [note] = Rows(io.BytesIO(b"Week 12\n\na,b\n1,2\n"), "a.csv").notes
    assert note.startswith("Line 1 of a.csv ('Week 12') was taken for a title, and left out")


def test_infinity_in_json_is_not_taken_for_a_missing_value():
    assert read("a.jsonl", b'{"a": NaN, "b": -Infinity}\n') == [{"a": None, "b": "-Infinity"}]


def test_a_table_from_r_keeps_its_values_under_their_own_names():
    assert read("r.csv", b'"a","b"\n"x",1,2\n"y",3,4\n') == [{"row": "x", "a": 1, "b": 2}, {"row": "y", "a": 3, "b": 4}]


@pytest.mark.parametrize(
    ("name", "saved", "cause"),
    [
        ("a.csv", b"a,b\n1,2\n3,4\n5,6,7\n", "Line 4 of a.csv has 3 fields"),
        ("a.csv", b"a,b\n1\n3,4\n5,6\n", "Line 2 of a.csv has 1 field,"),
        ("a.csv", b'a,b\n1,"2\n3,4\n', "quote out of place"),
        ("a.csv", b"a,a\n1,2\n", "2 columns named 'a'"),
        ("a.csv", b"1,2\n3,4\n", "no header"),
        ("a.csv", b"a;b\nx;1,234\n", "--decimal"),
        ("a.jsonl", b'{"a": 1}\n{a}\n{"a": 2}\n', "Line 2 of a.jsonl is not JSON"),
        ("a.jsonl", b"1\n" + b"[" * 150 + b"]" * 150 + b"\n", "Line 2 of a.jsonl .* nested"),
        ("a.xlsx", b"PK\x03\x04", "Save it as CSV"),
    ],
)
def test_a_file_with_a_mistake_names_it_and_adds_nothing(cli, name, saved, cause):
    with pytest.raises(UsageError, match=cause):
        read(name, saved)
    Path(name).write_bytes(saved)
    assert cli("emit", "--create", "s", "reading", "--file", name).returncode == 2
    assert not Path(".logos").exists()


def test_a_file_that_is_fed_again_grown_or_saved_otherwise_adds_no_row_twice(cli):
    Path("a.csv").write_text("door,at\nfront,1\nfront,1\nback")
    assert "Line 4 of a.csv is unfinished" in cli("emit", "--create", "s", "reading", "--file", "a.csv").stderr
    Path("b.gz").write_bytes(gzip.compress(b"door;at\r\nfront;1,0\r\nfront;1\r\nback;2\r\nfront;1\r\n"))
    assert "2 of 4 rows added · 2 there already" in cli("emit", "--create", "s", "reading", "--file", "b.gz").stderr
    assert [row["door"] for row in contents(cli)] == ["front", "front", "back", "front"]
    cli("emit", "--create", "s", "reading", "--file", "a.csv", "--key", "another house")
    assert len(contents(cli)) == 6


def test_a_row_is_not_added_again_when_a_later_one_turns_its_column_into_text(cli):
    for text in ("sku,on\n456,true\n", "sku,on\n456,true\n00123,maybe\n"):
        Path("a.csv").write_text(text)
        cli("emit", "--create", "s", "reading", "--file", "a.csv")
    assert contents(cli) == [{"sku": 456, "on": True}, {"sku": "00123", "on": "maybe"}]


def test_a_file_of_one_value_is_refused_a_key_that_was_used_for_another(cli):
    for door, status in (("front", 0), ("front", 0), ("back", 2)):
        Path("a.json").write_text(json.dumps({"door": door}))
        assert cli("emit", "--create", "s", "reading", "--file", "a.json", "--key", "k").returncode == status
    assert contents(cli) == [{"door": "front"}]


def test_a_feed_reacts_by_logos_toml_and_its_graph_is_shown_as_of_any_event(cli, scripts):
    scripts.write("logos.toml", 'model = []\nbehaviors = ["rules.py"]')
    scripts.write(
        "rules.py",
        """
        from logos import behavior

        @behavior(on="reading")
        async def note(event, ctx):
            ctx.graph.put("house", type="building")
            ctx.graph.relate(ctx.graph.put(event.content["room"], event.content, type="room"), "in", "house")
    """,
    )
    scripts.write("a.jsonl", '{"room": "hall"}\n{"rom": "attic"}\n{"room": "x\\"]-->y<script>"}\n')
    fed = cli("emit", "--create", "s", "reading", "--file", "a.jsonl")
    assert fed.returncode == 1 and "3 reactions · 1 failed" in fed.stderr

    whole = cli.json("graph", "s")
    assert [len(whole[kind]) for kind in ("objects", "relations")] == [3, 2]
    early = cli.json("graph", "s", "--at", whole["objects"][0]["seq"], "--type", "room")
    assert ([item["id"] for item in early["objects"]], early["relations"]) == (["hall"], [])
    chart = cli("graph", "s", "--mermaid").stdout.splitlines()
    assert chart[0] == "flowchart LR" and '  n1 -->|"in"| n2' in chart
    assert chart[3].count('"') == 2 and "<script" not in chart[3]
    told = cli("show", "s").stdout
    assert "▸ note on event 4" in told and "note failed  KeyError: 'room'" in told


def test_a_feed_finds_the_agent_that_reacts_among_those_of_a_file(cli, scripts):
    scripts.write(
        "app.py",
        """
        from logos import Agent, behavior, workflow

        @workflow
        async def nightly(ctx): ...

        @behavior(on="reading", where="event.content.co2 > 1000")
        async def vent(event, ctx): ...

        home = Agent("home", behaviors=[vent])
    """,
    )
    scripts.write("a.csv", "room,co2\nhall,1200\nattic,\n")
    assert "put --file before" in cli("emit", "--create", "s", "reading", "a.csv").stderr
    assert "0 agents react to readng" in cli("emit", "s", "readng", "-c", "app.py").stderr
    assert "other has no agent" in cli("emit", "--create", "other", "reading").stderr
    fed = cli("emit", "--create", "s", "reading", "--file", "a.csv", "-c", "app.py").stderr
    assert "2 reactions · 1 failed" in fed and "FIELD != null" in fed


def test_promote_lists_its_changes_and_a_conflict_promotes_nothing(cli):
    import asyncio

    from logos import Runtime

    async def prepare():
        async with Runtime() as rt:
            await rt.patch("s", {"id": "a", "type": "t", "data": {"x": 1}})
            for name, value in (("one", 2), ("two", 3)):
                await (await rt.fork("s", session=name)).result()
                await rt.patch(name, {"id": "a", "data": {"x": value}}, {"id": name, "type": "t"})

    asyncio.run(prepare())
    assert cli("promote", "one", "--dry-run").stdout.split() == ["~", "a", '{"x":', "2}", "+", "one"]
    assert len(cli.json("promote", "one")["changes"]) == 2
    refused = cli("promote", "two")
    assert refused.returncode == 1 and "Nothing was promoted" in refused.stderr
    assert {item["id"]: item["data"] for item in cli.json("graph", "s")["objects"]} == {"a": {"x": 2}, "one": {}}


def test_a_workflow_runs_from_the_command_line_and_its_tree_is_drawn(cli, scripts):
    scripts.write(
        "desk_app.py",
        """
        from logos import Agent, workflow
        from logos.testing import Script

        clerk = Agent("clerk", model=Script("Filed."))

        @workflow
        async def desk(ctx, topic: str) -> str:
            filed = [(await ctx.run(clerk, topic)).output for _ in range(2)]
            return f"{filed[0]} {(await ctx.wait_for('signed')).content}"
    """,
    )
    waiting = cli("run", "tides", "-c", "desk_app.py", "--session", "s")
    assert waiting.returncode == 3 and "logos emit s signed JSON" in waiting.stderr
    assert cli.json("emit", "s", "signed", '"Ada"')["output"] == "Filed. Ada"
    assert [line[0] for line in cli("ls").stdout.splitlines()[1:]] == ["s", "├", "└"]
    told = cli("show", "s").stdout
    assert '» desk(topic="tides")' in told and "└ s~" in told and " child " not in told
