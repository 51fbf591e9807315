"""Files in prompts and results, from every surface to every provider."""

import base64
import zlib

import pytest
from providers import MODELS, WIRES, Fail, Provider, Say, document, picture
from support import events

from logos import Agent, File, Image, Plugin, Runtime, ToolCall, UsageError, entry, model, tool
from logos.testing import Script, TestRuntime

pytestmark = pytest.mark.anyio
TOKEN = "t" * 32
INVOICE, RECEIPT = document(title="invoice"), document(2, title="receipt")


@pytest.fixture(scope="module")
def provider():
    with Provider() as running:
        yield running


def hosted(provider, wire, **options):
    return Plugin(MODELS[wire], isolation="inline", **provider.options(wire), **options)


def heard(messages):
    """Answers with what it was sent."""
    return " ".join(
        getattr(part, "text", None) or f"<{getattr(part, 'name', 'picture')}>" for part in messages[-1].parts
    )


@tool(effect="read")
def fetch() -> dict[str, File]:
    return {"receipt": File.load(RECEIPT, "receipt.pdf")}


@pytest.mark.parametrize("wire", WIRES)
async def test_a_pdf_in_a_prompt_or_a_result_is_sent_as_each_provider_takes_it(provider, wire):
    provider.script(Say(calls=[("fetch", {})]), Say("Paid."))
    async with Runtime() as rt:
        prompt = ["Is it paid?", File.load(INVOICE, "invoice.pdf"), File.load(picture(), "stamp.png")]
        result = await rt.run(Agent(model=hosted(provider, wire), tools=[fetch]), prompt)
        assert (result.output, provider.refused) == ("Paid.", [])
        assert (await rt.history.replay(result.session)).identical
    last = provider.requests[-1]
    assert last.all("file") == [INVOICE, RECEIPT] and len(last.all("image")) == 1
    assert "invoice.pdf" in str(last.body) and "receipt.pdf" in str(last.body)


async def test_no_file_blocks_a_session_and_the_model_is_told_what_it_cannot_read(provider):
    cases = [
        (File.load(b"PK\3\4\0\0\xff", "sheet.zip"), "cannot read application/zip"),
        (File.load(INVOICE[:99], "cut.pdf"), "it is damaged"),
        (File("application/pdf", "not base64", "made.pdf"), "it is damaged"),
        (File.load(INVOICE + b"/Encrypt", "locked.pdf"), "cannot take it"),
        (File.load(document(200), "long.pdf"), "no room"),
    ]
    async with Runtime() as rt:
        for file, why in cases:
            provider.script(Say("I cannot."), Say("Yes."))
            first = await rt.run(Agent(model=hosted(provider, "chat", window=20_000)), ["Read it.", file])
            assert first.status == "done", first
            told = " ".join(provider.requests[-1].all("user"))
            assert f"{file.name} is left out" in told and why in told
            assert (await (await rt.send(first.session, "Still there?")).result()).output == "Yes."
        provider.script(Fail(500, "Unknown part type: file"), Say("I cannot."))
        assert (await rt.run(Agent(model=hosted(provider, "chat")), File.load(INVOICE))).output == "I cannot."


async def test_a_text_file_is_text_however_it_was_saved_so_it_is_masked_and_erased(monkeypatch, tmp_path):
    monkeypatch.setenv("TOKEN", "hunter2hunter2")
    text = "name,note\nZoë Müller,hunter2hunter2\n"
    saved = [text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig"), text.encode("utf-16")]
    assert {File.load(raw, "a.csv") for raw in saved} == {File("text/plain", text, "a.csv")}
    async with Runtime() as rt:
        said = (await rt.run(Agent(model=heard, secrets=["TOKEN"]), File.load(saved[2], "a.csv"), session="s")).output
        assert "a.csv" in said and "Zoë Müller,[secret:TOKEN]" in said
        await rt.history.erase("s", match="Zoë Müller")
        assert "Zoë" not in str(await events(rt, "s"))


async def test_a_file_is_exported_imported_and_erased_with_its_message():
    async with Runtime("a.db") as rt, Runtime("b.db") as other:
        await rt.run(Agent(model=heard), ["Read it.", File.load(INVOICE, "invoice.pdf")], session="s")
        await other.history.import_("".join([page async for page in rt.history.export("s")]).encode())
        [said] = await events(other, "s", "message.received")
        assert base64.b64decode(said.content["images"][0]["data"]) == INVOICE
        await other.history.erase("s")
        assert said.content["images"][0]["data"] not in str(await events(other, "s"))


async def test_an_entry_gets_a_messages_files_and_a_tools_file_back():
    @entry
    async def clerk(s, prompt: str):
        fetched = await s.call(fetch)
        return [[one.name for one in s.files], len(s.images), fetched == fetch()]

    async with TestRuntime() as rt:
        result = await rt.run(clerk, ["Go.", File.load(INVOICE, "invoice.pdf"), Image.load(picture())])
    assert result.output == [["invoice.pdf"], 1, True]


async def test_read_file_gives_a_pdf(tmp_path):
    (tmp_path / "invoice.pdf").write_bytes(INVOICE)
    script = Script(ToolCall("read_file", {"path": "invoice.pdf"}), "Done.")
    async with TestRuntime() as rt:
        result = await rt.run(Agent(model=script, tools=["files"]), "Go.")
        [read] = [one for one in await events(rt, result.session, "call.finished") if one.data["kind"] == "tool"]
    assert [one["name"] for one in read.content["images"]] == ["invoice.pdf"]


def test_pages_are_counted_and_a_file_that_cannot_be_used_is_refused():
    packed = b"%PDF-1.5\n<</Type/ObjStm/Filter/FlateDecode>>stream\n" + zlib.compress(b"<</Type/Page>>" * 7)
    assert [File.load(raw).pages for raw in (INVOICE, RECEIPT, packed)] == [1, 2, 7]
    for raw, words in [(b"", "is empty"), (b"<html>", "not a PDF"), (INVOICE + bytes(12 << 20), "limit of 12 MB")]:
        with pytest.raises(UsageError, match=words):
            File.load(raw, "invoice.pdf")


def test_the_command_line_attaches_files(cli, tmp_path):
    (tmp_path / "invoice.pdf").write_bytes(INVOICE)
    (tmp_path / "a.py").write_text(
        "from logos import Agent\ndef names(m): return m[-1].parts[1].name\nagent = Agent(model=names)\n"
    )
    assert cli("run", "Read it.", "--file", "invoice.pdf", "-c", "a.py", "--session", "s").stdout == "invoice.pdf\n"
    assert "invoice.pdf" in cli("show", "s").stdout
    assert "gone.pdf cannot be read" in cli("send", "s", "And this.", "--file", "gone.pdf").stderr


async def test_the_api_and_ag_ui_take_files():
    import httpx2

    from logos.server.app import http_app

    data = base64.b64encode(INVOICE).decode()
    async with Runtime(agents=[Agent(model=model(heard))]) as rt:
        transport = httpx2.ASGITransport(http_app(rt, tokens=[f"ada:admin:{TOKEN}"]))
        async with httpx2.AsyncClient(
            transport=transport, base_url="http://localhost", headers={"authorization": f"Bearer {TOKEN}"}
        ) as http:
            body = {"prompt": "Read it.", "files": [{"name": "invoice.pdf", "data": data}]}
            assert (await http.post("/api/sessions?rest=true", json=body)).json()["output"] == "Read it. <invoice.pdf>"
            body["files"][0]["data"] = "plain words!"
            assert "not in base64" in (await http.post("/api/sessions", json=body)).text
            source = {"type": "data", "value": data, "mimeType": "application/pdf"}
            part = {"type": "document", "source": source, "metadata": {"filename": "bill.pdf"}}
            run = {"threadId": "t", "runId": "r", "messages": [{"id": "m", "role": "user", "content": [part]}]}
            assert "<bill.pdf>" in (await http.post("/api/agents/agent/ag-ui", json=run)).text


def test_a_pdf_crosses_mcp_both_ways():
    from logos.runtime.direct import Outcome
    from logos.server.mcp import result
    from logos.toolkits.mcp.results import value_of
    from logos.tools.invocation import as_result

    file = File.load(INVOICE, "März 1.pdf")
    assert value_of(result(Outcome(as_result(["Here.", file])))) == ["Here.", file]
