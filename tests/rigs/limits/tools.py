"""The built-in tools."""

import os
from pathlib import Path

from logos import Agent, File, Plugin, Runtime, ToolCall
from logos.events.messages import MAX_FILE_BYTES
from logos.toolkits import files, shell, workspace
from logos.toolkits.files import reading
from logos.toolkits.shell import snapshots
from logos.workflows.patches import MAX_VIEWED
from rigs.limits.rig import Refused, call, caller, default, large, pad, results, run, trial

FILE = "A file that is read, written or edited", workspace.MAX_FILE_BYTES, "10 MB", lambda n: (n, n + 1, 5 * n)
FILES = Plugin("files", root="root")
SHELL = Plugin("shell", root="root", approval=False, snapshot=True)


def root():
    Path("root").mkdir()
    return Path("root")


def whole(said):
    """A built-in says on a line in brackets what it has left out."""
    for line in said.splitlines():
        if line.startswith("[") and "xit" not in line:
            raise Refused(line)


@trial(*FILE)
def read(n):
    pad(root() / "a.txt", "", n, "x")
    return call(FILES, "read_file", path="a.txt")


@trial(*FILE)
async def write(n):
    path = root() / "a.txt"
    writer = caller(lambda: [ToolCall("write_file", {"path": "a.txt", "text": "x" * n})])
    await run(Agent("a", model=writer, tools=[FILES]))
    assert path.stat().st_size == n


@trial("An image that is read", reading.MAX_IMAGE_BYTES, "limit of (5|10) MB", lambda n: (n, n + 1, 10 * n))
def image(n):
    (root() / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n".ljust(n, b"\0"))
    return call(FILES, "read_file", path="a.png")


@trial("A file that is attached", MAX_FILE_BYTES, "limit of 12 MB")
def attached(n):
    prompt = ["Read it.", File.load(b"%PDF-".ljust(n), "a.pdf")]
    assert Agent(model=caller()).run(prompt).status == "done"


@trial("A page of a file, a listing or a search", default(files.plugin, "page_chars"), "page=2")
async def page(n):
    pad(root() / "a.txt", "", n, "x")
    whole(await call(FILES, "read_file", path="a.txt"))


@trial("Entries in a listing", reading.MAX_ENTRIES, "There are more")
async def listing(n):
    folder = root()
    for number in range(n):
        (folder / str(number)).touch()
    whole(await call(FILES, "list_files"))


@trial("Lines that a search finds", reading.MAX_MATCHES, "There are more")
async def matches(n):
    (root() / "a.txt").write_text("fern\n" * n)
    whole(await call(FILES, "search_files", text="fern"))


@trial("A shell command's output", default(shell.plugin, "output_bytes"), "left out", lambda n: (n, n + 1, 10**5 * n))
async def output(n):
    root()
    whole(await call(SHELL, "shell", command=f"yes | head -c {n}"))


@trial("The size of a shell snapshot", default(shell.plugin, "snapshot_mb") * 2**20, "100 MB")
def snapshot_size(n):
    with open(root() / "a", "w") as file:
        file.truncate(n)
    return call(SHELL, "shell", command="true")


@trial("Entries in a shell snapshot", snapshots.MAX_ENTRIES, "50,000", lambda n: (n, n + 1))
def snapshot_entries(n):
    folder = root()
    for number in range(n):
        (folder / str(number)).touch()
    return call(SHELL, "shell", command="true")


@trial("Old content that one command changes", snapshots.MAX_SAVED_BYTES, "32 MB", large)
async def saved_content(n):
    (root() / "a").write_bytes(os.urandom(n // 2 + 1).hex().encode())
    whole(await call(SHELL, "shell", command="rm a"))


@trial("Items in a `graph_view`", MAX_VIEWED, "left_out", lambda n: (n, n + 1, 20 * n))
async def graph_view(n):
    async with Runtime() as rt:
        await rt.patch("s", *({"id": f"i{number}", "type": "t"} for number in range(n)))
        viewer = Agent("a", model=caller(lambda: [ToolCall("graph_view", {"types": ["t"]})]), tools=["graph"])
        await (await rt.start(viewer, "Go.", session="s")).result()
        [view] = await results(rt)
    if len(view.pop("items")) < n:
        raise Refused(view)
