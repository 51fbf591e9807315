"""Write the logs that a release is held to from then on. Run it once for each release that changes what is stored.

    python -m tests.releases.write tests/releases/N /srv/shop

N has the `project` already. It is run in the second folder, which must not exist, and whose path the log will name.
"""

import asyncio
import contextlib
import gzip
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

from logos import File, Image, Runtime, Suspended
from tests.releases.surface import surface
from tests.rigs import servers

PIXEL = Image("image/gif", "R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw==")
DIE = """
import os, shop
os.environ["RUNTIME"] = str(os.getpid())
shop.clerk.run(shop.task(["refund", {{"order": {0!r}, "cents": 100}}]), session={0!r}, log="log.db")
"""


def refund(order, cents=100):
    return ["refund", {"order": order, "cents": cents}]


async def rest(input):
    return await (await input).result()


async def conversations(rt, shop):
    task, clerk = shop.task, shop.clerk
    await rt.run(clerk, task(refund("done"), ["terms", {"lines": 12}], ["terms", {"lines": 99}]), session="done")
    await rest(rt.send("done", ["What is this?", PIXEL], key="picture"))
    await rt.run(clerk, task(refund("undone"), ["email", {"to": "undone"}]), session="undone")
    await rt.undo("undone")
    await rest(rt.send("undone", "And now?"))
    await rt.run(clerk, task(refund("approved", 20_000)), session="approved", vars={"user": "ada"})
    await rest(rt.approve("approved", by="grace", note="Fine."))
    await rt.run(clerk, "Fail.", session="failed")
    await rt.resume("failed")
    await rt.run(clerk, "My card is 4111.", session="erased")
    await rt.history.erase("erased", match="4111")
    await rest(rt.fork("done", session="fork", message=task(["graph_patch", {"changes": [{"id": "a", "type": "t"}]}])))
    await rt.promote("fork")
    await rt.run(clerk, task(refund("approval", 20_000)), session="approval")
    await rt.run(clerk, task(["email", {"to": "nobody"}]), session="doubt")
    await rt.run(clerk, task(["ask_user", {"question": "Which order?"}]), session="question")


async def paging(rt, shop):
    await rt.run(shop.reader, "I live in Bergen.", session="before", vars={"user": "ada"})
    await rt.run(shop.reader, "Hello.", session="long", vars={"user": "ada"})
    for thing in ("kettle", "ladder", "violin", "anchor", "carpet", "helmet", "mirror", "saddle"):
        await rest(rt.send("long", f"About the {thing}: it came on Tuesday, in a box that was too large. " * 8))
    said = [event.seq async for event in rt.events("long") if event.type == "message.received"]
    for move, seq in ((rt.pin, said[0]), (rt.exclude, said[2]), (rt.restore, said[2])):
        await move("long", seq)
    for question in ("Where do I live?", "What about the violin?"):
        await rest(rt.send("long", question))


async def flows(rt, shop):
    await rest(rt.emit("orders", "order.placed", {"order": "free", "cents": 0}))
    await rest(rt.emit("orders", "order.placed", {"order": "A7", "cents": 5, "chase": 0}, key="A7"))
    await rest(rt.emit("orders", "order.placed", {"order": "B2", "cents": 5, "chase": 3600}))
    await rt.run(shop.returns, {"order": "returned"}, session="returned")
    await rest(rt.emit("returned", "parcel.arrived", "Whole"))
    Path("mended").touch()
    await rt.resume("returned")
    await rt.run(shop.returns, {"order": "workflow"}, session="workflow")


async def teams(rt, shop):
    def delegate(*steps, **more):
        return ["helper", {"task": shop.task(*steps), **more}]

    read, write = ["board_read", {"keys": ["city"]}], lambda city: ["board_write", {"key": "city", "value": city}]
    await rt.run(shop.lead, shop.task(read, delegate(write("Oslo")), read), session="team")
    await rest(rt.send("team", shop.task(["board_write", {"key": "city", "value": "Rome", "version": 0}])))
    await rt.run(shop.lead, shop.task(delegate(refund("cancelled", 20_000))), session="cancelled")
    await rt.cancel("cancelled", by="grace")
    await rt.run(shop.lead, shop.task(delegate(refund("child", 20_000))), session="child")


async def plugins(rt, shop):
    await rt.add_plugin(shop.changing, "extra.py")
    await rt.restart_plugin(shop.changing, "extra")
    await rt.remove_plugin(shop.changing, "extra")
    await rt.run(shop.changing, shop.task(["new_terms", {"lines": 1}]), session="fallback")


async def tenants(rt, shop):
    async def run(session, *steps, tenant="acme"):
        await rt.run(shop.desk, shop.task(*steps), session=session, vars={"tenant": tenant, "mail": "ada@shop.test"})

    await run("edited", refund("edited", 20_000))
    await rest(rt.approve("edited", args={"order": "edited", "cents": 15_000}))
    await rt.feedback("edited", 0.5, note="Too much.")
    await rt.history.erase("edited", match="ada@shop.test")
    await run("counted", ["helper", {"task": shop.task(refund("counted"))}], refund("counted again"))
    await run("handed", ["transfer_to_changing", {}])
    await rest(rt.send("handed", ["Read this.", File("text/plain", "Hello.", "notes.txt")]))
    await run("third", refund("third"))
    await run("exceeded", refund("exceeded"))
    await run("traced", ["mail", {}], refund("LAST WORD"), tenant="globex")


async def copies(rt, shop):
    await rest(rt.fork("done", session="matched", live=True, message=shop.task(refund("done"))))
    await rt.history.import_("".join([page async for page in rt.history.export("undone")]).encode(), session="copy")
    await rest(rt.send("copy", "Is this a copy?", agent=shop.clerk))
    await rt.history.evaluate(shop.clerk, ["approved"])


async def drivers(rt, shop):
    await rt.run(shop.own, "entry", session="entry")
    for name in ("block", "finished block", "finished block"):
        with contextlib.suppress(Suspended):
            async with rt.session(name, policy=[shop.large]) as s:
                await shop.own_loop(s, name)
        if name != "block" and (await rt.get(name)).status == "waiting":
            await rt.approve(name)
    async with rt.session("impatient") as s:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(s.step("slow", asyncio.Event().wait), 0.5)


async def describe(folder):
    """What later releases must find in it."""
    async with Runtime("log.db") as rt:
        (folder / "export.jsonl.gz").write_bytes(
            gzip.compress("".join([p async for p in rt.history.export()]).encode())
        )
        sessions = {one.session: [one.status, one.output] for one in await rt.sessions()}
        heads = (await rt.history.verify()).heads
        with contextlib.closing(sqlite3.connect("log.db")) as db:
            types = [type for (type,) in db.execute("SELECT DISTINCT type FROM events ORDER BY 1")]
        expected = {"heads": heads, "sessions": sessions, "types": types}
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    (folder / "surface.txt").write_text("\n".join(surface()) + "\n")


def dump(folder):
    """The same on PostgreSQL, but for the calls in flight, whose receipts stay at their site."""
    with contextlib.closing(servers.Postgres()) as server:
        url = server.database()
        subprocess.run([sys.executable, "-m", "logos", "migrate", url, "--log", "log.db"], check=True)
        sql = subprocess.check_output([servers.find("pg_dump"), "--inserts", "--no-owner", "--schema=logos", url])
    statements = [line for line in sql.splitlines() if line and not line.startswith((b"\\", b"--"))]
    (folder / "postgres.sql.gz").write_bytes(gzip.compress(b"\n".join(statements)))


async def main(folder, scratch):
    os.chdir(shutil.copytree(folder / "project", scratch))
    sys.path.insert(0, str(scratch))
    import shop

    async with Runtime("log.db", shop.AGENTS) as rt:
        for part in (conversations, paging, flows, teams, plugins, tenants, copies, drivers):
            await part(rt, shop)
    async with Runtime("log.db", drive=False) as rt:
        await rt.start(shop.clerk, shop.task(refund("inbox")), session="inbox")
    dump(folder)
    for order in ("cut-off", "collected"):
        subprocess.run([sys.executable, "-c", DIE.format(order)])
    await describe(folder)
    stored = shutil.copytree("log.db-site/receipts", folder / "stored/log.db-site/receipts").parent.parent
    shutil.copy("ledger.txt", stored)
    with contextlib.closing(sqlite3.connect("log.db")) as db:
        db.execute("VACUUM INTO ?", [str(stored / "log.db")])


if __name__ == "__main__":
    asyncio.run(main(*(Path(path).resolve() for path in sys.argv[1:3])))
