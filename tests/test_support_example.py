"""examples/support as its README tells it, with a real server and a real browser."""

import contextlib
import shutil
import socket
import sqlite3

import httpx2
import pytest
from playwright.sync_api import expect
from served import CHROMIUM, chromium
from support import PATIENCE, ROOT, until


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_a_refund_is_handed_off_edited_and_paid_once_and_the_other_tenant_sees_nothing(scripts, tmp_path):
    shutil.copytree(ROOT / "examples/support", tmp_path, dirs_exist_ok=True)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, fd = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        scripts.start("-m", "uvicorn", "app:app", "--fd", str(fd), "--no-access-log", pass_fds=[fd])
    ana, gus = (httpx2.Client(base_url=url, timeout=PATIENCE, trust_env=False) for _ in range(2))
    with ana, gus, chromium() as browser, contextlib.closing(sqlite3.connect(tmp_path / "support.db")) as db:
        assert ana.get("/login", auth=("ana", "wrong")).status_code == ana.get("/logos/api").status_code == 401
        ana.get("/login", auth=("ana", "anvil")), gus.get("/login", auth=("gus", "gadget"))
        assert gus.post("/tickets?text=Hi.").json()["answer"] == "I answer for Globex Gadgets. How can I help?"
        ticket = ana.post("/tickets?text=Please refund this.", content=(tmp_path / "invoice.pdf").read_bytes()).json()
        path = f"/logos/api/sessions/{ticket['ticket']}"
        assert (ticket["status"], ana.get(path).json()["agent"]) == ("waiting", "desk/billing")
        assert (gus.get(path).status_code, gus.get("/logos/api/waits").json()["total"]) == (404, 0)

        page = browser.new_context(http_credentials={"username": "ana", "password": "anvil"}).new_page()
        page.set_default_timeout(PATIENCE * 1000)
        page.goto(f"{url}/login")
        page.get_by_role("link", name="Inbox").click()
        expect(page.get_by_role("link", name="Agents")).to_have_count(0)
        page.get_by_text("Edit the call").click()
        arguments = page.get_by_label("Arguments")
        arguments.fill(arguments.input_value().replace("24000", "12000"))
        page.get_by_role("button", name="Approve").click()
        until(lambda: ana.get(path).json()["status"] == "done")
        expect(page.get_by_text("Approved by ana, with an edit")).to_be_visible()
        page.locator("article.wait").get_by_role("link").first.click()
        expect(page.get_by_text("Edited from").locator("..")).to_contain_text("24000")
        assert ana.get(path).json()["output"] == "Refunded $120.00 of invoice A7."
        assert db.execute("SELECT * FROM refunds").fetchall() == [("acme", "A7", 12000)]
