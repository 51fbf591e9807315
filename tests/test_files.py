import asyncio
import multiprocessing
import os
import stat
import unicodedata
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import events

from logos import Agent, Plugin, Reply, Rule, Runtime, ToolCall
from logos.events.errors import UsageError
from logos.events.messages import Image
from logos.events.values import normalise
from logos.testing import Script
from logos.toolkits import files, skills
from logos.tools import NOT_DONE, Call, ToolError
from logos.tools.inventory import Inventory
from logos.tools.secrets import Secrets

pytestmark = pytest.mark.usefixtures("few_modules")

MENU = "dish;price\nCrème brûlée;5 €\nCafé au lait;3 €\n"
GUESS = "[This file is not UTF-8. It was read as {}, which is a guess.]"
SAVED_AS = {
    "plain": lambda text: text.encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "cp1252": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "utf-16-le": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
}


class Crash(BaseException):
    pass


class Attempt:
    """One call to a tool, and then its probe or inverse, given what the host would give them."""

    def __init__(self, tool, key="key", crash_after_save=False, **args):
        self.tool, self.args, self.saved, self.crash = tool, args, None, crash_after_save
        self.call = Call(key, save=self.save)

    def save(self, value):
        self.saved = normalise(value)
        if self.crash:
            raise Crash

    def __call__(self, role="tool"):
        target, kwargs = self.tool.bind(role, self.args, {"saved": self.saved}, self.call)
        return target.fn(**kwargs)


def port(private=(), secrets=None):
    inventory = Inventory(os.path.abspath(".logos/inventory"))
    return SimpleNamespace(
        private=list(private),
        secrets=Secrets(secrets or {}),
        environ=dict(os.environ),
        inventory=inventory,
        folder="",
        declare=dict,
    )


def tools_at(root, private=(), secrets=None, **options):
    made = files.plugin(port(private, secrets), str(root), **options)
    return SimpleNamespace(**{tool.name: tool for tool in made})


def tree(root):
    return {str(p.relative_to(root)): p.is_file() and p.read_bytes() for p in root.rglob("*")}


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "root/notes.txt").write_bytes(b"one\ntwo\n")
    return tmp_path / "root"


@pytest.fixture
def t(root):
    return tools_at(root)


def every_use(t, path):
    return [
        Attempt(t.list_files, path=path),
        Attempt(t.read_file, path=path),
        Attempt(t.search_files, text="hidden", path=path),
        Attempt(t.write_file, path=path, text="x"),
        Attempt(t.edit_file, path=path, old="hidden", new="x"),
    ]


@pytest.mark.parametrize("path", ["../out/a.txt", "{out}/a.txt", "link", "door/a.txt", "loop/../door/a.txt"])
def test_no_path_leads_out_of_the_root(root, t, path):
    out = root.parent / "out"
    out.mkdir()
    (out / "a.txt").write_text("hidden")
    for name, target in {"link": out / "a.txt", "door": out, "loop": "loop"}.items():
        (root / name).symlink_to(target)

    for attempt in every_use(t, path.format(out=out)):
        with pytest.raises(ToolError, match="outside the folder"):
            attempt()

    assert "a.txt" not in t.list_files() + t.search_files("hidden")
    assert tree(out) == {"a.txt": b"hidden"}


@pytest.mark.parametrize("path", [".logos/log.db", "sub/.LOGOS/log.db", "state/log.db", "alias"])
def test_the_log_is_out_of_reach(root, path):
    for folder in (".logos", "sub/.LOGOS", "state"):
        (root / folder).mkdir(parents=True)
        (root / folder / "log.db").write_text("hidden")
    (root / "alias").symlink_to("state/log.db")
    t = tools_at(root, private=[root / "state/log.db"])

    for attempt in every_use(t, path):
        with pytest.raises(ToolError, match="off limits"):
            attempt()

    assert "log.db" not in t.list_files()
    assert t.search_files("hidden").startswith("No line")


CREDENTIALS = (
    *(".env", ".ENV", ".env.local", ".env~", "app/.env.production", "prod.env", ".envrc", ".netrc", ".pgpass"),
    *(".npmrc", ".ssh/config", ".aws/credentials", "keys/id_ed25519", "tls/server.key", "site.pem", ".git/config"),
    *(".docker/config.json", ".streamlit/secrets.toml", "credentials.json", "token.json", "gmail_token.json"),
)


def test_credentials_are_closed_to_every_tool_under_any_name(root):
    for name in (*CREDENTIALS, "store/values", "store/keys/a", "state/log.db", "state/copy", "bus/user"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("hidden")
    links = {"soft": ".env", "door": ".aws", "app/.env": "../store/values", ".gnupg": "store/keys", "far": "soft"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    for name, target in {"hard": ".netrc", "twin": "state/log.db", "also": "store/values"}.items():
        (root / name).hardlink_to(root / target)
    port().inventory.add([("closed", str(root / "bus/user"))])
    t, before = tools_at(root, private=[root / "state/log.db"]), tree(root)
    others = "./.env app/../.env .env/ .env/. soft far door/credentials app/.env store/values .gnupg/a store/keys/a"
    more = "hard twin also state/copy bus/user new/.env"

    for path in (*CREDENTIALS, *others.split(), *more.split(), str(root / ".env")):
        uses = every_use(t, path)
        for attempt, role in [*((use, "tool") for use in uses), *((use, "rehearse") for use in uses[3:])]:
            with pytest.raises(ToolError, match=r"is closed.*`allow`"):
                attempt(role)

    assert t.search_files("hidden") == t.search_files("hidden", "*env*") == "No line contains that text."
    assert "env" not in t.list_files() and tree(root) == before


def test_templates_and_public_keys_are_open_and_allow_opens_the_rest(root):
    for name in (".env", ".env.example", "id_rsa.pub", "environment.py", "certs/ca.pem", "b.pem", "state/log.db"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("seen")
    t = tools_at(root, private=[root / "state/log.db"], allow=[".env", "certs/*.pem", "state"])

    found = [line.partition(":")[0] for line in t.search_files("seen").split("\n")]
    Attempt(t.edit_file, path=".env", old="seen", new="changed")()

    assert found == [".env", ".env.example", "environment.py", "id_rsa.pub", "certs/ca.pem"]
    assert t.read_file(".env") == "changed"


def test_no_page_excerpt_hint_or_edit_shows_a_piece_of_a_secret(root):
    key = "QZ7-made-up-WV9-for-a-test-XJ4"
    (root / "a").write_text(f"{'.' * 185}{key}{'.' * 270}{key}{'.' * 85}needle{'.' * 300}")
    t = tools_at(root, secrets={"KEY": key}, page_chars=500)

    with pytest.raises(ToolError, match="closest line") as hint:
        Attempt(t.edit_file, path="a", old="." * 150 + "?", new="")()
    with pytest.raises(ToolError, match="old is not in a"):
        Attempt(t.edit_file, path="a", old="XJ4" + "." * 85 + "needle", new="")()
    shown = t.read_file("a") + t.read_file("a", 2) + t.search_files("needle") + str(hint.value)

    assert "needle" in shown and not any(piece in shown for piece in ("QZ7", "WV9", "XJ4"))
    assert t.search_files("QZ7-m").startswith("No line")


def test_a_pipe_is_refused_and_never_waited_on(root, t):
    os.mkfifo(root / "pipe")

    for attempt in (Attempt(t.read_file, path="pipe"), Attempt(t.write_file, path="pipe", text="x")):
        with pytest.raises(ToolError, match="pipe, socket or device"):
            attempt()

    assert t.search_files("TWO") == "notes.txt:2: two"


@pytest.mark.parametrize(
    ("tool", "args", "message"),
    [
        ("read_file", {"path": "note.txt"}, "Did you mean notes.txt"),
        ("read_file", {"path": "/notes.txt"}, "relative path. Did you mean notes.txt"),
        ("read_file", {"path": "budget.csv"}, "Files here: notes.txt"),
        ("read_file", {"path": "."}, "Use list_files"),
        ("read_file", {"path": "a\0b"}, "NUL"),
        ("read_file", {"path": "x" * 5000}, "does not exist"),
        ("write_file", {"path": "new/" + "x" * 300, "text": ""}, "too long" if os.name == "posix" else "^new/x"),
        (
            "write_file",
            {"path": "notes.txt/a", "text": ""},
            "Not a directory" if os.name == "posix" else "^notes.txt/a: ",
        ),
        ("write_file", {"path": "new/", "text": ""}, "names a folder"),
        ("edit_file", {"path": "notes.txt", "old": "twoo", "new": ""}, "closest line is: two"),
        ("edit_file", {"path": "notes.txt", "old": "o", "new": ""}, "2 times"),
        ("edit_file", {"path": "notes.txt", "old": "", "new": "x"}, "old is empty"),
        ("write_file", {"path": ".git/hooks/pre-commit", "text": ""}, "repository's own file"),
        ("search_files", {"text": " "}, "Give a word"),
    ],
)
def test_a_mistake_changes_nothing_and_names_the_way_out(root, t, tool, args, message):
    with pytest.raises(ToolError, match=message):
        Attempt(getattr(t, tool), **args)()

    assert tree(root) == {"notes.txt": b"one\ntwo\n"}


def test_an_edit_that_fits_in_two_overlapping_places_is_refused(root, t):
    (root / "a").write_text("x\nx\nx\n")

    with pytest.raises(ToolError, match="2 times"):
        Attempt(t.edit_file, path="a", old="x\nx", new="y")()


def test_a_pattern_reaches_into_a_bulky_folder_that_it_names(root, t):
    (root / "node_modules/a").mkdir(parents=True)
    (root / "node_modules/a/index.js").touch()

    assert t.list_files("*.js") == "No files."
    assert t.list_files("node_modules/*/*.js") == "node_modules/a/index.js"


def test_a_missing_root_is_refused_at_the_start(root):
    with pytest.raises(UsageError, match="not a folder"):
        tools_at(root / "nowhere")


def test_pages_are_bounded_and_hold_the_whole_file(root):
    text = "".join(f"line {n}\n" for n in range(200)) + "x" * 1200 + "needle"
    (root / "long.txt").write_text(text)
    t = tools_at(root, page_chars=500)

    pages = [t.read_file("long.txt", page).rpartition("\n[Page") for page in range(1, 8)]

    assert "".join(body for body, _, _ in pages).replace("\n", "") == text.replace("\n", "")
    assert max(len(body) for body, _, _ in pages) <= 500
    assert (pages[0][2], pages[-1][2]) == (" 1 of 7. Read on with page=2.]", " 7 of 7.]")
    assert t.search_files("needle") == f"long.txt:201 (page 7): ...{'x' * 194}needle"


def test_listings_and_searches_say_what_they_leave_out(root, t):
    for n in range(300):
        (root / f"f{n:03}.txt").write_text("match")
    with (root / "a.iso").open("wb") as file:
        file.truncate(2**30)

    listed, found = t.list_files().split("\n"), t.search_files("match").split("\n")

    assert (len(listed), len(found)) == (201, 52)
    assert "There are more" in listed[-1]
    assert "There are more" in found[-2]
    assert "over 10 MB: a.iso" in found[-1]
    assert t.list_files("f29*.txt").split() == [f"f29{n}.txt" for n in range(10)]
    with pytest.raises(ToolError, match="limit of 10 MB"):
        t.read_file("a.iso")


def test_an_image_is_returned_as_one_and_other_bytes_are_not_passed_off_as_text(root, t):
    png = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
    (root / "a.png").write_bytes(png)
    (root / "a.bin").write_bytes(bytes(64) + bytes(range(256)))
    (root / "a.log").write_bytes(f"{MENU * 2}\0".encode())

    assert t.read_file("a.png") == Image.load(png)
    assert t.read_file("a.log") == MENU * 2 + "\0"
    with pytest.raises(ToolError, match="not text"):
        t.read_file("a.bin")


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_reads_the_same_however_it_was_saved_and_stays_saved_that_way(root, t, form):
    save, path = SAVED_AS[form], root / "menu.csv"
    path.write_bytes(save(MENU))
    path.chmod(0o750)
    mode = stat.S_IMODE(path.stat().st_mode)  # Windows keeps less of it.
    edit = Attempt(t.edit_file, path="menu.csv", old="5 €\nCafé", new="6 €\nThé;2 €\nCafé")
    write = Attempt(t.write_file, path="menu.csv", text="fermé\n")

    assert t.read_file("menu.csv") == MENU + ("\n" + GUESS.format("cp1252")) * (form == "cp1252")
    assert t.search_files("BRÛLÉE").split("\n")[0] == "menu.csv:2: Crème brûlée;5 €"
    edit()
    assert path.read_bytes() == save(MENU.replace("5 €", "6 €\nThé;2 €"))
    write()
    assert path.read_bytes() == save("fermé\n")
    write("undo")
    edit("undo")
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (save(MENU), mode)
    assert "Crème" in edit.saved["before"]["text"]  # As text, where a secret can be found and redacted.


def test_an_edit_leaves_mixed_line_ends_alone_and_refuses_what_the_encoding_lacks(root):
    t = tools_at(root, encoding="cp1252")
    (root / "a").write_bytes(b"caf\xe9\r\nb\nc\r\n")

    Attempt(t.edit_file, path="a", old="b", new="B")()
    with pytest.raises(ToolError, match="has no '→'"):
        Attempt(t.edit_file, path="a", old="B", new="→")()

    assert (root / "a").read_bytes() == b"caf\xe9\r\nB\nc\r\n"


def test_a_file_that_was_cut_in_a_character_is_read_and_keeps_its_bytes(root, t):
    raw = MENU.encode() + b"caf\xc3"
    (root / "a").write_bytes(raw)
    edit = Attempt(t.edit_file, path="a", old="brûlée", new="glacée")

    assert t.read_file("a").startswith(MENU + "caf\ufffd\n[This file is not all utf-8.")
    edit()
    assert (root / "a").read_bytes() == raw.replace("brûlée".encode(), "glacée".encode())
    edit("undo")
    assert (root / "a").read_bytes() == raw


def test_accents_that_are_stored_apart_from_their_letters_are_found_and_edited(root, t):
    (root / "a").write_text(unicodedata.normalize("NFD", MENU), "utf-8")

    assert t.search_files("BRÛLÉE").startswith("a:2: ")
    Attempt(t.edit_file, path="a", old="Crème brûlée", new="Flan")()
    assert (root / "a").read_text("utf-8") == unicodedata.normalize("NFD", MENU.replace("Crème brûlée", "Flan"))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Děkuji, přijdu zítra.\n", "cp1250"),
        ("Teşekkürler, ışık\n", "cp1254"),  # noqa: RUF001
        ("Меню на сегодня: пельмени и чай.\n", "cp1251"),
        ("注文番号88412を確認してください\n", "cp932"),
    ],
)
def test_a_short_file_in_a_code_page_is_read_and_the_guess_is_named(root, t, text, encoding):
    (root / "a").write_text(text, encoding)

    assert t.read_file("a") == f"{text}\n{GUESS.format(encoding)}"
    assert t.search_files("absent").endswith(f"[Not UTF-8, so read: a as {encoding}]")


def test_valid_utf8_is_never_taken_for_anything_else(root, t):
    for text in ("é", "😀→✓│├──", "§±×÷", "\x1b[31mred\x1b[0m", "~{<:Ky2;S{#,~}", "\x1b$B$3\x1b(B", "x" * 7000 + "é"):  # noqa: RUF001
        (root / "a").write_text(text, "utf-8")
        assert t.read_file("a") == text


def test_an_edit_under_a_wrong_guess_damages_nothing(root, t):
    text = "Příliš žluťoučký kůň\n"
    (root / "a").write_text(text, "iso8859-2")
    assert text not in t.read_file("a")

    with pytest.raises(ToolError, match=r"only guessed.*`encoding`"):
        Attempt(t.edit_file, path="a", old="kůň", new="šnek")()
    Attempt(t.edit_file, path="a", old="kůň", new="pes")()
    assert (root / "a").read_text("iso8859-2") == text.replace("kůň", "pes")
    Attempt(tools_at(root, encoding="iso8859-2").edit_file, path="a", old="pes", new="Šnek")()
    assert (root / "a").read_text("iso8859-2") == text.replace("kůň", "Šnek")
    with pytest.raises(UsageError, match="no encoding named 'latin-22'"):
        tools_at(root, encoding="latin-22")


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_skill_reads_the_same_however_it_was_saved_though_its_header_is_not_quite_yaml(root, form):
    text = f'---\nname: "menu"\ndescription: Use when: a guest\n  is hungry.\n---\n{MENU}'
    (root / "notes.txt").rename(root / "SKILL.md").write_bytes(SAVED_AS[form](text))

    [skill] = skills.plugin(SimpleNamespace(declare=dict, folder=""), str(root))

    assert skill.spec().description.endswith("\n- menu: Use when: a guest is hungry.")
    assert skill("menu").partition("\n[This file is")[0].strip() == MENU.strip()


def test_a_rehearsal_is_a_diff_and_changes_nothing(root, t):
    edit = Attempt(t.edit_file, path="notes.txt", old="two", new="2")("rehearse")
    write = Attempt(t.write_file, path="a/b", text="x")("rehearse")

    assert edit == "--- a/notes.txt\n+++ b/notes.txt\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n"
    assert write == "--- /dev/null\n+++ b/a/b\n@@ -0,0 +1 @@\n+x\n\\ No newline at end of file\n"
    assert tree(root) == {"notes.txt": b"one\ntwo\n"}


def test_undo_restores_bytes_removes_the_folders_it_made_and_can_be_repeated(root, t):
    (root / "empty").mkdir()
    (root / "a.bin").write_bytes(bytes(64) + bytes(range(256)))
    before = tree(root)
    writes = [Attempt(t.write_file, path=path, text="x") for path in ("empty/a/b/c.txt", "a.bin")]

    for role in ("tool", "undo", "undo"):
        for write in writes:
            write(role)
        assert (tree(root) == before) == (role == "undo")


def test_undo_never_overwrites_a_later_edit(root, t):
    for name in ("notes.txt", "new.txt"):
        write = Attempt(t.write_file, path=name, text="the agent's")
        write()
        (root / name).write_text("a person's")

        with pytest.raises(ToolError, match="changed since"):
            write("undo")

        assert (root / name).read_text() == "a person's"


def test_the_probe_tells_whether_a_write_happened_and_does_not_guess(root, t):
    args = {"path": "notes.txt", "old": "two", "new": "two two"}
    assert Attempt(t.edit_file, **args)("probe") is NOT_DONE

    crashed = Attempt(t.edit_file, crash_after_save=True, **args)
    with pytest.raises(Crash):
        crashed()
    Attempt(t.edit_file, key="other", path="notes.txt", old="one", new="1")()
    assert crashed("probe") is NOT_DONE
    assert tree(root) == {"notes.txt": b"1\ntwo\n"}

    finished = Attempt(t.edit_file, **args)
    assert finished() == finished("probe")
    (root / "notes.txt").write_text("a person's")
    with pytest.raises(RuntimeError, match="does not show"):
        finished("probe")


def add_lines(root, worker):
    t = tools_at(root)
    for n in range(15):
        Attempt(t.edit_file, key=f"{worker}.{n}", path="notes.txt", old="two", new=f"{worker}.{n}\ntwo")()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_parallel_edits_from_several_processes_all_land(root):
    workers = [multiprocessing.get_context("fork").Process(target=add_lines, args=(root, w)) for w in range(4)]
    for worker in workers:
        worker.start()
    while any(worker.is_alive() for worker in workers):
        assert Path(root, "notes.txt").read_text().endswith("two\n")  # Never half written.

    added = (root / "notes.txt").read_text().split()[1:-1]
    assert sorted(added) == sorted(f"{w}.{n}" for w in range(4) for n in range(15))


def test_an_agents_parallel_edits_are_undone_and_its_secrets_stay_out_of_the_log(root, monkeypatch):
    monkeypatch.setenv("TOKEN", "canary-8f2e41d7")
    (root / "a.ini").write_bytes("\ufefftoken=canary-8f2e41d7\r\nA\r\nB\r\nC\r\n".encode("utf-16-le"))
    before = tree(root)
    edits = [ToolCall("edit_file", {"path": "a.ini", "old": old, "new": f"{old}=1"}) for old in "ABC"]
    script = Script(
        Reply(calls=[*edits, ToolCall("write_file", {"path": "new/b.txt", "text": "b"})]),
        Reply(calls=[ToolCall("read_file", {"path": "a.ini"}), ToolCall("read_file", {"path": "log.db"})]),
        "Done.",
    )
    agent = Agent(model=script, tools=[Plugin("files", root=root)], secrets=["TOKEN"])
    log = root / "log.db"

    assert agent.run("Edit.", session="s", log=log).status == "done"
    assert (root / "a.ini").read_text("utf-16").split() == ["token=canary-8f2e41d7", "A=1", "B=1", "C=1"]
    monkeypatch.delenv("TOKEN")
    refused = agent.undo("s", log=log)  # It must not write the placeholder in the secret's place.
    assert [effect["note"] for effect in refused.undo["undone"]] == ["Removed new/b.txt."]
    assert "holds a secret" in refused.undo["failed"][0]["error"]
    monkeypatch.setenv("TOKEN", "canary-8f2e41d7")
    undone = agent.undo("s", log=log)

    assert len(undone.undo["undone"]) == 3, undone.error
    assert {name: data for name, data in tree(root).items() if not name.startswith("log.db")} == before
    logged = asyncio.run(contents(log, "s"))
    assert "token=[secret:TOKEN]" in logged
    assert "canary" not in logged
    assert "log.db belongs to the agent's log" in logged


async def contents(log, session):
    async with Runtime(log) as rt:
        return str([event.content for event in await events(rt, session)])


def test_an_approver_sees_the_diff_before_anything_is_written(root):
    script = Script(Reply(calls=[ToolCall("edit_file", {"path": "notes.txt", "old": "two", "new": "2"})]), "Done.")
    ask = Rule(name="edits", when="tool == 'edit_file'", then="ask")
    agent = Agent(model=script, tools=[Plugin("files", root=root)], policy=[ask])

    [wait] = agent.run("Edit.", session="s").waits

    assert wait.preview.endswith("-two\n+2\n")
    assert (root / "notes.txt").read_text() == "one\ntwo\n"
