"""`emit --file`, `graph` and `promote`, and how the command line tells of flows and teams."""

import gzip
import io
import json
from pathlib import Path

import pytest

from logos import UsageError
from logos.cli.rows import Rows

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
    "titled.csv": ("Week 12,,,\n\n" + CLEAN + CLEAN.partition("\n")[0] + "\n").encode(),
    "report.csv": (CLEAN + "Total,2012.5,,\n").encode(),
    "trailing.csv": CLEAN.replace("\n", ",\n").encode(),
    "lines.jsonl": "\r\n\r\n".join(map(json.dumps, ROWS)).encode("utf-8-sig"),
    "array.json": json.dumps(ROWS, indent=2).encode("utf-16"),
}


def read(name, saved):
    return list(Rows(io.BytesIO(saved), name))


def contents(cli, session="s", type="reading"):
    logged = map(json.loads, cli("show", session, "--json").stdout.splitlines())
    return [event["content"] for event in logged if event["type"] == type]


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_has_the_same_rows(name):
    assert read(name, SAVED[name]) == ROWS


def test_units_are_left_out_and_text_among_numbers_is_pointed_out():
    rows = Rows(io.BytesIO(b"a,b\nppm,lux\n1,NA\n2,3\n4,5\n6,7\n#REF!,9\n"), "a.csv")
    assert [tuple(row.values()) for row in rows] == [(1, None), (2, 3), (4, 5), (6, 7), ("#REF!", 9)]
    assert ["Line 2" in note or "Line 7 of a.csv has the text '#REF!'" in note for note in rows.notes] == [True] * 2


def test_a_typeset_minus_is_a_minus_and_half_a_surrogate_pair_is_replaced():
    assert read("a.csv", "a;b\n\u22123,75;1\n".encode()) == [{"a": -3.75, "b": 1}]
    assert read("a.jsonl", b'{"a": "\\ud800"}\n') == [{"a": "\ufffd"}]


def test_a_table_from_r_keeps_its_values_under_their_own_names():
    assert read("r.csv", b'"a","b"\n"x",1,2\n"y",3,4\n') == [{"row": "x", "a": 1, "b": 2}, {"row": "y", "a": 3, "b": 4}]


@pytest.mark.parametrize(
    ("name", "saved", "cause"),
    [
        ("a.csv", b"a,b\n1,2\n3,4\n5,6,7\n", "Line 4 of a.csv has 3 fields"),
        ("a.csv", b"a,b\n1\n3,4\n5,6\n", "Line 2 of a.csv has 1 of"),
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
    assert cli("emit", "s", "reading", "--file", name).returncode == 2
    assert not Path(".logos").exists()


def test_a_file_that_is_fed_again_grown_or_saved_otherwise_adds_no_row_twice(cli):
    Path("a.csv").write_text("door,at\nfront,1\nfront,1\nback")
    assert "Line 4 of a.csv is unfinished" in cli("emit", "s", "reading", "--file", "a.csv").stderr
    Path("b.gz").write_bytes(gzip.compress(b"door;at\r\nfront;1,0\r\nfront;1\r\nback;2\r\nfront;1\r\n"))
    assert "2 of 4 rows added · 2 there already" in cli("emit", "s", "reading", "--file", "b.gz").stderr
    assert [row["door"] for row in contents(cli)] == ["front", "front", "back", "front"]
    cli("emit", "s", "reading", "--file", "a.csv", "--key", "another house")
    assert len(contents(cli)) == 6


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
    fed = cli("emit", "s", "reading", "--file", "a.jsonl")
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
    assert "put --file before" in cli("emit", "s", "reading", "a.csv").stderr
    assert "0 agents react to readng" in cli("emit", "s", "readng", "-c", "app.py").stderr
    assert "other has no agent" in cli("emit", "other", "reading").stderr
    fed = cli("emit", "s", "reading", "--file", "a.csv", "-c", "app.py").stderr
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
