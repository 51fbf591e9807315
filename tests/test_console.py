"""The console in a real browser, against a real `logos serve`. The tests share both, and one page for each role."""

import contextlib
import re
import signal
from urllib.parse import quote

import pytest
from playwright.sync_api import expect
from served import CHROMIUM, DESK, SECRETS, Shop, chromium
from support import PATIENCE, until

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
expect.set_options(timeout=PATIENCE * 1000)
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
PARCEL = 9400111899223197428491  # More digits than JavaScript keeps.
DESKTOP, PHONE = (1280, 800), (375, 700)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    with Shop(folder, *DESK, LOGOS_SITE=str(folder / "site")) as shop:
        yield shop


@pytest.fixture
def shop(server):
    """Each test begins with no wait open."""
    yield server
    for file in ("hold", "busy", "stuck"):
        (server.folder / file).unlink(missing_ok=True)
    for name in {one["session"] for one in server.get("/waits", limit=1000)["waits"]}:
        server.post(f"/sessions/{quote(name, safe='')}/cancel")
    assert "Exception in ASGI" not in server.errors.read_text()


@pytest.fixture(scope="module")
def pages(server):
    """A page may raise no error, break no rule of its policy, and ask no other address."""
    problems, opened = [], {}
    with chromium() as browser:

        def page_of(role):
            if role not in opened:
                context = browser.new_context(
                    reduced_motion="reduce", permissions=["clipboard-read", "clipboard-write"]
                )
                page = opened[role] = context.new_page()
                page.on("pageerror", lambda error: problems.append(error.stack))
                page.on("console", lambda note: "Policy" in note.text and problems.append(note.text))
                page.on("request", lambda request: request.url.startswith(server.url) or problems.append(request.url))
                page.goto(f"{server.url}/#token={SECRETS[role]}" if role else server.url)
                page.wait_for_selector(".page, .signin")
            return opened[role]

        yield page_of, opened, problems


@pytest.fixture
def visit(shop, pages):
    page_of, opened, problems = pages

    def open(place="", size=DESKTOP, role="admin"):
        page = page_of(role)
        page.set_viewport_size({"width": size[0], "height": size[1]})
        if place:
            page.goto(f"{shop.url}/#/{place}")
        return page

    yield open
    for role in opened.keys() - {"admin"}:
        opened.pop(role).context.close()
    if page := opened.get("admin"):
        page.unroute_all(behavior="ignoreErrors")
        page.goto(f"{shop.url}/#/search?name=nothing")  # Which asks the server least.
    found, problems[:] = [*problems], []
    assert not found


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def start(shop, session, prompt, **more):
    return shop.post("/sessions", prompt=prompt, session=session, **more)


def seq_of(shop, session, type, name):
    return next(event["seq"] for event in shop.events(session, type) if event["data"].get("name") == name)


def first_wait(shop, session):
    return f"/sessions/{session}/waits/{shop.get(f'/sessions/{session}')['waits'][0]['id']}"


def fits(page):
    return page.evaluate("[...document.querySelectorAll('html, .scroll')].every(e => e.scrollWidth <= e.clientWidth)")


def fork(page, name, **fields):
    dialog = page.get_by_role("dialog")
    for label, text in {**fields, "Name": name}.items():
        dialog.get_by_label(label).fill(text)
    button(dialog, "Fork").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)


def test_a_session_is_started_watched_approved_forked_compared_and_undone(shop, visit):
    page, before = visit("new"), len(shop.ledger.lines)
    rows, panel = page.get_by_role("list", name="Timeline"), page.get_by_role("complementary")
    page.get_by_label("Session name").fill("ticket")
    page.get_by_label("Message").fill("Refund order A7.")
    page.keyboard.press("Enter")
    asking = page.get_by_role("article", name="Needs approval")
    expect(asking).to_contain_text("+status: refunded")
    page.keyboard.type("fun")  # The box has the focus, so these are no shortcuts.
    expect(page.get_by_label("Message")).to_have_value("fun")
    expect(page.get_by_role("link", name="Inbox")).to_contain_text("1")
    assert "token" not in page.url and not shop.ledger.lines[before:]

    (shop.folder / "hold").touch()
    button(asking, "Approve").click()
    expect(rows.locator(".prose").last).to_have_text("I refunded $189.00")  # Streamed, and not yet in the log.
    page.reload()
    expect(rows.locator(".prose").last).to_have_text("I refunded $189.00")
    expect(page.get_by_label("Message")).to_have_value("fun")
    assert not shop.events("ticket", "turn.ended")
    (shop.folder / "hold").unlink()
    expect(rows).to_contain_text("told the customer by email.")
    expect(rows).to_contain_text("Approved by ada")

    rows.get_by_text("send_email").click()
    button(panel, "Why").click()
    expect(panel.get_by_role("listitem").first).to_contain_text("Refund order A7.")
    rows.get_by_text("Refund order A7.").click()
    button(panel, "Fork from here").click()
    fork(page, "cheaper", **{"Another message": "Refund order B2."})
    expect(page.locator(".cell.a mark").first).to_have_text("A7")
    expect(page.locator(".cell.b mark").first).to_have_text("B2")
    expect(page.locator(".cell.b").filter(has_text="$12.00 back")).to_contain_text("rehearsed")
    visit("search?text=back+4242&name=cheaper")
    expect(page.locator(".hit .pill")).to_have_text(["dry run", "rehearsed"])
    page.locator(".hit").last.click()
    expect(panel).to_contain_text("The call was not made.")

    visit(f"sessions/ticket/timeline?at={seq_of(shop, 'ticket', 'call.finished', 'refund')}")
    button(panel, "Undo from here").click()
    expect(page.locator(".effects.good")).to_contain_text("refund")
    expect(page.locator(".effects.warn")).to_contain_text("send_email")
    button(page, "Undo 1 effect").click()
    expect(page.locator(".title")).to_contain_text("undone")
    assert shop.ledger.lines[before:] == ["refund A7", "email customer@example.com", "reversed A7"]
    expect(page.locator(".row", has_text="not undone")).to_contain_text("send_email")
    expect(page.locator(".row.undone.tool")).to_contain_text("rf_a7_2041")


def test_markup_stays_text_in_every_view(shop, visit):
    name, path = f"{MARKUP}/#?", f"/sessions/{quote(f'{MARKUP}/#?', safe='')}"
    start(shop, name, f"echo {MARKUP}", vars={MARKUP: MARKUP})
    shop.post(f"{path}/forks", at=3, message=f"echo not {MARKUP}", instructions=MARKUP)
    shop.post(f"{path}/graph", changes=[{"id": MARKUP, "type": MARKUP, "data": {MARKUP: MARKUP}}])
    shop.post(f"{path}/messages", prompt=f"call {MARKUP}")
    shop.post(f"{path}/events", type="gateway.down", content=MARKUP)  # It only begins like one of ours.
    shop.post(f"{path}/messages", prompt=f"ask {MARKUP}\u202e")
    page = visit(path[1:])
    expect(page.get_by_role("heading", level=1)).to_have_text(name)
    expect(page.locator(".outcome").first).to_have_text(MARKUP)
    expect(page.locator(".outcome.bad")).to_contain_text(f"There is no tool named '{MARKUP}'")
    expect(page.get_by_role("article")).to_contain_text(f"{MARKUP}\\u{{202e}}")
    expect(page.locator(".row", has_text="gateway.down")).to_contain_text(MARKUP)
    views = {"timeline?at=3": "aside pre", "graph": ".node", "compare": ".cell.b", "context": ".pages"}
    views = {f"{path[1:]}/{view}": part for view, part in views.items()}
    for place, part in (views | {"inbox": ".wait", "search?text=bold": ".hit"}).items():
        expect(visit(place).locator(part).filter(has_text=MARKUP).first).to_be_visible()
        assert page.locator("main img").count() == page.locator("b").get_by_text("bold", exact=True).count() == 0
    shop.post(f"{first_wait(shop, path[10:])}/answer", text="No")
    expect(visit(path[1:]).locator(".rows")).to_contain_text("It said: No")
    shop.post("/erase", session=name)
    expect(page.locator(".rows")).not_to_contain_text("It said")  # Not even a page that is open keeps it.


MARKDOWN = f"""| Order | Cents |
|---|--:|
| A7 | 1200 |

1. Call it:
   ```python
   f(*args, **kwargs)
   ```

```c#
var x = 1;
```
Back to **prose**. ![logo](https://example.com/a.png) [run](javascript:alert(1)) [in](#/new) {"*" * 900}a{"*" * 900}

LONG middle LONG end"""


def test_markdown_is_drawn_whole_and_loads_nothing(shop, visit):
    start(shop, "marked", f"say {MARKDOWN}")
    page = visit("sessions/marked", PHONE)
    answer = page.locator(".row.model")
    expect(answer.get_by_role("cell")).to_have_text(["A7", "1200"])
    expect(answer.locator("pre")).to_have_text(["f(*args, **kwargs)", "var x = 1;"])
    expect(answer.locator("strong").first).to_have_text("prose")
    expect(answer.get_by_role("link")).to_have_text(["[picture: logo]"])
    button(answer.get_by_role("listitem"), "Copy").click()
    until(lambda: page.evaluate("navigator.clipboard.readText()") == "f(*args, **kwargs)")
    answer.get_by_role("button", name="Show all").click()
    expect(answer).to_contain_text(f"{'word' * 6000} middle {'word' * 6000} end")
    assert fits(page) and not page.get_by_role("complementary").count()


def test_sessions_are_filtered_in_the_address_and_every_list_has_a_count_and_a_way_on(shop, visit):
    def ask(number):
        start(shop, f"pile-{number:02}", "ask Which quince?", vars={"tenant": "acme", "odd": number % 2})

    for number in range(50):
        ask(number)
    page = visit("inbox", PHONE)
    side, main, cards = page.get_by_role("navigation", name="Main"), page.locator("main"), page.locator("article")
    cards.first.get_by_label("Your answer").fill("Mine")
    ask(50)
    expect(main.locator(".pager")).to_contain_text("50 of 51 waits")
    expect(cards.first).to_contain_text("pile-00")
    expect(button(main, "Next page")).to_be_in_viewport(ratio=1)
    button(main, "Next page").click()
    expect(cards.locator(".whose a")).to_have_text(["pile-50"])
    button(main, "Previous page").click()
    expect(cards.first.get_by_label("Your answer")).to_have_value("Mine")

    visit().get_by_label("Find by name").fill("PILE")
    expect(side.locator(".pager")).to_contain_text("40 of 51 sessions")
    button(side, "Next page").click()
    expect(side.locator(".session").last).to_contain_text("pile-00")
    button(cards.first, "odd:=0").click()
    button(side, "More filters").click()
    side.get_by_label("Only this agent").press_sequentially("shop\n")
    expect(main.locator(".pager")).to_have_text("26 waits")
    shop.post("/sessions/pile-00/cancel")
    side.get_by_role("link", name="Search").click()
    page.reload()
    expect(side.locator(".session").first).to_contain_text("pile-00nowshop")  # It changed last.
    expect(side.locator(".pager")).to_have_text("26 sessions")

    visit("search?text=pil")
    expect(main.locator(".pager").first).to_contain_text("50 of 51 hits")
    button(main, "Next page").first.click()
    expect(page.locator(".hit")).to_have_count(1)
    visit("sessions/pile-50/compare")
    main.get_by_label("Find a session").fill("pile-0")
    expect(main.locator(".picker .pager")).to_contain_text("8 of 10 sessions")
    main.get_by_role("link", name="pile-00").click()
    expect(page.locator(".cell.heading.b")).to_contain_text("pile-00")


def test_an_approver_signs_in_on_a_phone_and_a_reader_has_no_controls(shop, visit):
    [doubt] = start(shop, "doubt", "ship C9", vars={"tenant": "acme"})["waits"]
    page = visit(size=PHONE, role=None)
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text(
        "This server does not know that token. Check that you have all of it."
    )
    page.get_by_label("Token").fill(f"{shop.url}/#token={SECRETS['approver']}")
    page.keyboard.press("Enter")
    card = page.get_by_role("article", name="Did this happen?")  # Without going anywhere.
    for told in ("shop", "tenant=acme", "ship C9", "now", f"{doubt['key']}sent", "sends the call again"):
        expect(card).to_contain_text(told)
    card.get_by_role("link", name="doubt").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("doubt")
    page.get_by_label("If it did, its result").fill(str(PARCEL))
    expect(button(page, "It happened")).to_be_in_viewport()
    assert fits(page) and not page.get_by_role("complementary").count()
    button(page, "It happened").click()
    expect(page.locator(".rows")).to_contain_text("Done by pat")
    assert shop.events("doubt", "wait.closed")[0]["content"]["value"] == PARCEL

    start(shop, "unread", "Refund A7.")
    tab = page.context.new_page()
    tab.goto(shop.url)
    expect(tab.get_by_role("article", name="Needs approval")).to_be_visible()
    tab.goto(f"{shop.url}/#token={SECRETS['reader']}")
    tab.get_by_role("article").filter(has_text="An approver can close this.").get_by_role("link").click()
    expect(tab.get_by_role("article")).to_be_visible()
    expect(tab.locator("main :is(button:not(.seq, .latest), textarea):visible")).to_have_text(["Export"])


def test_a_question_takes_no_empty_answer_and_the_chat_box_answers_it(shop, visit):
    start(shop, "asked", "ask Which **one**?")
    page = visit("sessions/asked")
    expect(page.locator("article strong")).to_have_text("one")
    page.get_by_label("Your answer").press_sequentially(" \n")
    expect(page.get_by_role("alert")).to_contain_text("An answer needs its text.")
    page.get_by_placeholder("Answer the question").press_sequentially("A7\n")
    expect(page.locator(".rows")).to_contain_text("It said: A7")


def test_a_budget_card_has_its_unit_and_each_approval_is_shown_with_its_amount(shop, visit):
    start(shop, "thrifty", "echo a", agent="thrifty")
    page = visit("sessions/thrifty")
    for typed, shown in (("1,5", None), ("$0.0009", "$0.0009"), ("$5", "$5")):
        card = page.get_by_role("article", name="Out of budget")
        card.get_by_label("How many dollars?").fill(typed)
        button(card, "Raise").click()
        told = page.locator(".rows") if shown else page.get_by_role("alert")
        expect(told).to_contain_text(f"Approved by ada, adding {shown}" if shown else "a number of dollars")
        expect(page.locator("article.closed")).to_have_count(len(shop.events("thrifty", "wait.closed")))
    expect(page.locator(".rows")).to_contain_text("It said: a")
    expect(page.locator(".rows").get_by_text("Approved by ada")).to_have_count(2)

    start(shop, "priceless", "Hello.", agent="unpriced")
    button(visit("sessions/priceless").get_by_role("article", name="A model has no price"), "Allow this call").click()
    expect(page.locator(".rows")).to_contain_text("Which order")
    expect(visit("sessions/priceless/stats").locator(".tiles")).to_contain_text("Costno price")


def boxes(cards):
    return cards.evaluate_all("all => all.map(one => one.getBoundingClientRect()).flatMap(box => [box.y, box.height])")


def stay(cards, before):
    return boxes(cards)[: len(before)] == pytest.approx(before, abs=1)


def test_no_card_in_the_inbox_moves_and_a_closed_one_says_who_closed_it_and_how(shop, visit):
    for name in ("denied", "stopped", "mine"):
        start(shop, name, "Refund A7.")
    page = visit("inbox", (375, 2400))
    cards = page.get_by_role("article")
    denied, stopped, mine, new = (cards.nth(place) for place in range(4))
    mine.get_by_label("Note").fill("Fine.")
    before = boxes(cards)

    shop.post(f"{first_wait(shop, 'denied')}/deny", role="approver", note=f"{MARKUP} " * 20)
    shop.post("/sessions/stopped/cancel")
    start(shop, "newer", "Refund C9.")
    expect(denied).to_contain_text(f"Denied by pat {MARKUP}")
    expect(stopped).to_contain_text("Withdrawn by ada")
    expect(new).to_be_visible()
    assert stay(cards, before) and denied.get_by_role("button").count() == 0
    button(mine, "Approve").dblclick()
    expect(mine).to_contain_text("Approved by ada Fine.")
    assert stay(cards, before) and shop.get("/sessions/newer")["status"] == "waiting"
    button(page, "Clear closed").click()
    expect(cards).to_have_count(1)


@pytest.mark.parametrize("height", [500, 1600], ids=["scrolled", "too short to scroll"])
def test_no_card_on_a_sessions_page_moves(shop, visit, height):
    both, asking = f"both-{height}", f"asking-{height}"
    start(shop, both, "refunds A7 C9")
    start(shop, asking, "ask First?|Second?")
    for name, close, count, said in ((both, "approve", 2, "rf_a7_2041"), (asking, "answer", 1, "Second?")):
        page = visit(f"sessions/{name}", (1280, height))
        cards = page.get_by_role("article")
        expect(cards).to_have_count(count)
        expect(cards.last.get_by_role("button").last).to_be_in_viewport()
        before = boxes(cards)
        shop.post(f"{first_wait(shop, name)}/{close}", role="approver", **{"text": "Yes."} if count == 1 else {})
        expect(cards.first).to_contain_text("ed by pat")
        expect(page.locator(".rows")).to_contain_text(said)
        expect(cards).to_have_count(2)
        assert stay(cards, before)
        if height == 500 and count == 1:
            button(page, "Latest").click()
        expect(cards.last.get_by_role("button").last).to_be_in_viewport()


def test_a_new_session_is_refused_a_name_that_is_in_use(shop, visit):
    before = start(shop, "taken", "Hello.")
    page = visit("new")
    page.get_by_label("Session name").fill("taken")
    page.get_by_label("Message").press_sequentially("mine\n")
    expect(page.get_by_role("alert")).to_contain_text("named 'taken' already")
    expect(page.get_by_label("Message")).to_have_value("mine")
    assert shop.get("/sessions/taken") == before


def test_a_result_stays_as_it_was_typed_and_an_unsettled_call_is_settled_on_its_page(shop, visit):
    [call] = start(shop, "lost", "call restock")["unsettled"]
    page = visit("sessions/lost")
    card = page.get_by_role("article")
    expect(card).to_contain_text(call["key"])
    card.get_by_label("its result").fill('{"kg": 1.50}')
    button(card, "It happened").click()
    expect(page.get_by_role("alert")).to_contain_text("1.50 would be stored as 1.5")
    card.get_by_label("its result").fill(f'{{"id": {PARCEL}, "kg": 1.0}}')
    button(card, "It happened").click()
    expect(card.get_by_role("status")).to_have_text(f'Done by ada {{"id": {PARCEL}, "kg": 1.0}}')
    assert shop.get("/sessions/lost")["unsettled"] == []

    visit(f"sessions/lost/timeline?at={call['id'][1:]}")
    button(page, "Fork from here").click()
    fork(page, "retyped", **{"Another result": "12.50"})
    until(lambda: shop.get("/sessions/retyped")["output"] == "It said: 12.50")


def test_a_fork_begins_before_its_row_and_its_undo_says_whose_effects_stand(shop, visit):
    start(shop, "first", "Refund order B2.")
    page = visit(f"sessions/first/timeline?at={seq_of(shop, 'first', 'call.requested', 'refund')}")
    button(page, "Fork from here").click()
    fork(page, "without", **{"A message to add": "Hello."})
    until(lambda: shop.get("/sessions/without")["output"] == "Hello. Which order is this about?")
    assert "refund" not in {event["data"]["name"] for event in shop.events("without", "call.requested")}

    button(visit("sessions/first"), "Fork").click()
    fork(page, "curt", **{"Other instructions": "You handle refunds for a tea shop."})
    expect(page.locator(".cell mark").first).to_have_text("coffee")
    expect(page.locator(".cell.b mark").first).to_have_text("tea")
    expect(page.locator(".cell.heading.b")).to_contain_text("4 steps")  # It ran the turn again.
    expect(page.locator(".cell.heading.b")).to_contain_text("rehearsal")
    assert "[-" not in page.locator(".diff").inner_text()

    asked = seq_of(shop, "first", "call.requested", "send_email")
    shop.post("/sessions/first/forks", at=asked, session="second", live=True)
    shop.post(f"{first_wait(shop, 'second')}/approve")
    shop.post("/sessions/second/graph", changes=[{"id": "box", "type": "parcel"}])
    visit("sessions/second/compare")
    expect(page.locator(".cell.b").filter(has_text="send_email")).to_contain_text("already made in first")
    button(page, "Undo").click()
    expect(page.locator(".effects.warn li", has_text="refund order")).to_contain_text("only undoing first can reverse")
    button(page, "Rewind").click()
    expect(page.locator(".row", has_text="not undone")).to_contain_text(["refund", "send_email", "box"])
    expect(page.locator(".row.undone.tool")).to_contain_text(["find_order"])


def test_an_undos_dialog_belongs_to_its_session_and_a_failed_undo_is_tried_again(shop, visit):
    start(shop, "stuck", "Refund order B2.")
    page, before = visit("stats", PHONE), len(shop.ledger.lines)
    dialog = page.get_by_role("dialog")
    button(visit("sessions/stuck", PHONE), "Undo").click()
    expect(dialog).to_be_visible()
    page.go_back()
    expect(dialog).to_have_count(0)
    page.go_forward()

    (shop.folder / "busy").touch()
    (shop.folder / "stuck").touch()
    button(page, "Undo").click()
    button(dialog, "Undo 1 effect").click()
    expect(dialog.get_by_role("button").first).to_have_text("Hide")  # It is too late to cancel.
    (shop.folder / "busy").unlink()
    expect(page.get_by_role("alert")).to_contain_text("The bank is closed.")
    expect(page.locator(".actions button:visible")).to_contain_text(["Try again", "Undo"], use_inner_text=True)
    expect(page.locator(".row", has_text="not undone")).to_contain_text(["refund", "send_email"])
    (shop.folder / "stuck").unlink()
    button(page, "Try again").click()
    button(dialog, "Undo 1 effect").click()
    expect(page.locator(".row", has_text="not undone")).to_have_count(1)
    assert shop.ledger.lines[before:] == ["reversed B2"]


def test_a_graph_is_seen_at_any_time_and_promoted_only_as_it_was_previewed(shop, visit):
    def put(id, **data):
        shop.post("/sessions/draft/graph", changes=[{"id": id, "type": "parcel", "data": data}])

    start(shop, "master", "Hello.")
    page = visit("sessions/master")
    button(page, "Fork").click()
    button(page, "Go on from the end instead").click()
    expect(page.get_by_role("dialog")).to_have_accessible_name("Fork from the end")
    fork(page, "draft")
    assert shop.get("/sessions/draft/forks")["origin"]["at"] == shop.get("/sessions/master")["seq"]
    put("box", note="long " * 99 + "end", number=PARCEL, kg=1.0)
    put("bag")
    first = shop.events("draft", "graph.changed")[0]["seq"]
    visit(f"sessions/draft/timeline?at={first}")
    page.get_by_role("link", name="Graph").click()
    expect(page.locator(".node b")).to_have_text(["box"])
    page.get_by_role("slider").press("End")
    expect(page.locator(".node b")).to_have_count(2)
    page.locator(".node", has_text="box").click()
    expect(page.get_by_role("region", name="Item")).to_contain_text(f"long endnumber{PARCEL}")
    page.get_by_role("link", name="Why is it so?").click()
    expect(page.locator(".causes")).to_contain_text("box")

    button(page, "Promote").click()
    expect(page.get_by_role("dialog")).to_contain_text("bag")
    put("crate")
    button(page, "Promote 2 changes").click()
    expect(page.get_by_role("alert")).to_contain_text("no longer those of the preview")
    assert shop.get("/sessions/master/graph")["total"] == 0
    button(page, "Cancel").click()
    button(page, "Promote").click()
    button(page, "Promote 3 changes").click()
    until(lambda: shop.get("/sessions/master/graph")["total"] == 3)


def test_a_call_that_is_opened_while_it_runs_shows_its_result_and_why_goes_through_a_sub_agent(shop, visit):
    (shop.folder / "busy").touch()
    start(shop, "team", "echo quince", agent="lead", rest=False)
    page = visit("sessions/team")
    panel = page.get_by_role("complementary")
    page.locator(".row.tool b.code").click()
    expect(panel).to_contain_text("running")
    (shop.folder / "busy").unlink()
    expect(panel).to_contain_text("It said: quince")
    page.get_by_text("It is done.").click()
    button(panel, "Why").click()
    expect(panel.locator(".where")).to_have_text(["In team", "In team~7", "In team"])
    expect(panel).to_contain_text('echo (text="quince")')

    shop.post("/sessions/team/forks", at=3, message="echo medlar", session="other-team")
    visit("sessions/other-team/compare")
    expect(page.locator(".cell.b", has_text="in other-team~")).to_contain_text('echo text: "medlar"')


def test_context_draws_the_page_table_and_the_request_that_a_message_went_into(shop, visit):
    for word in ("one", "two", "three", "four", "five"):
        start(shop, "paged", f"Part {word}. " * 50, agent="forgetful")
    paged = next(event["seq"] for event in shop.events("paged", "context.paged") if "before" in event["data"])
    after = next(e["seq"] for e in shop.events("paged", "call.requested") if e["seq"] > paged and "chars" in e["data"])
    merged = shop.get("/console/sessions/paged/window", limit=1)["steps"]
    assert merged[0]["pagings"] and merged[0]["seq"] >= after
    page = visit("sessions/paged/context")
    page.get_by_role("link", name="after paging out").first.click()
    expect(page.get_by_role("complementary")).to_contain_text(f"The request at event {after}.")
    expect(page.locator(".pages")).to_contain_text(f"evicted at {paged}")

    visit(f"sessions/paged/timeline?at={shop.events('paged', 'message.received')[1]['seq']}&show=seen")
    expect(page.locator(".seen").last).to_contain_text("Part two.")


def test_a_message_is_sent_once_however_its_answers_are_lost(shop, visit):
    def say(text):
        box.fill(text)
        box.press("Enter")

    def lose(route):
        route.fetch()
        route.abort()

    start(shop, "echoes", "Hello.")
    page = visit("sessions/echoes")
    box = page.get_by_label("Message")
    for texts in (["yes"], ["no", "yes"]):  # The first is tried again as it is. After the second comes something else.
        page.route("**/messages", lose)
        say("yes")
        expect(page.get_by_role("alert")).to_contain_text("This may have arrived.")
        page.get_by_role("alert").click()
        page.unroute("**/messages")
        for text in texts:
            say(text)
            expect(box).to_have_value("")
    said = [event["content"]["text"] for event in shop.events("echoes", "message.received")]
    assert said == ["Hello.", "yes", "yes", "no", "yes"]


@contextlib.contextmanager
def paused(shop):
    shop.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        shop.process.send_signal(signal.SIGCONT)


def test_what_is_stale_looks_stale_and_recovers(shop, visit):
    page = visit("inbox")
    nothing, banner = page.get_by_text("Nothing needs you"), page.locator(".offline")
    expect(nothing).to_be_visible()
    with paused(shop):
        expect(banner).to_contain_text("The server does not answer. This is from")
        expect(nothing).to_be_hidden()
    expect(nothing).to_be_visible()

    page.route("**/api/**", lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"))
    start(shop, "outage", "Refund A7.")
    expect(banner).to_contain_text("(502)")
    expect(nothing).to_be_hidden()
    visit("sessions/outage")
    page.unroute("**/api/**")
    expect(page.get_by_role("article", name="Needs approval")).to_be_visible()
    expect(banner).to_be_hidden()


def test_a_long_session_is_walked_by_keyboard_and_its_page_outlives_the_server(shop, visit):
    start(shop, "long", "Hello.")
    readings = shop.scripts.write("readings.jsonl", "".join(f'{{"n": {n}}}\n' for n in range(1300)))
    assert shop.scripts.logos("emit", "--create", "long", "reading", "--file", readings).returncode == 0
    head, page = shop.get("/sessions/long")["seq"], visit("sessions/long")

    def seqs():
        return page.evaluate("[...document.querySelectorAll('.row')].map(row => Number(row.dataset.seq))")

    expect(page.locator(".row").last).to_be_in_viewport()
    assert seqs()[-1] == head and len(seqs()) < 500
    page.keyboard.type("g600\n")
    expect(page.locator(".row[aria-current][data-seq='600']")).to_be_in_viewport()
    page.keyboard.press("j")
    expect(page.locator("aside")).to_have_accessible_name("Event 601")
    until(lambda: page.evaluate("document.querySelector('.timeline .scroll').scrollTop = 0") or seqs()[0] == 1)
    assert len(seqs()) <= 900 and seqs()[10:] == list(range(seqs()[10], seqs()[-1] + 1))
    page.keyboard.press("Escape")
    page.locator(".latest").click()

    (shop.folder / "hold").touch()
    page.keyboard.type("csay one two three four\n")
    answer = page.locator(".row.model").last
    expect(answer.locator(".prose")).to_have_text("one two three")
    shop.kill()
    expect(page.locator(".offline")).to_contain_text("The server cannot be reached.")
    (shop.folder / "hold").unlink()
    shop.start()
    expect(answer.locator(".prose")).to_have_text("one two three four")
    expect(answer.locator(".prose")).to_be_in_viewport()
    expect(answer.locator(".line b")).to_have_text(["Tried again"])
    expect(visit("agents").get_by_text("healthy").first).to_be_visible()


def test_feedback_is_given_and_an_evaluations_case_opens_in_compare(shop, visit):
    start(shop, "judged", "Refund order A7.")
    shop.post(f"{first_wait(shop, 'judged')}/approve")
    page, written = visit("sessions/judged", role="approver"), len(shop.ledger.lines)
    button(page, "Feedback").click()
    page.get_by_label("Score").select_option("Bad")
    page.get_by_label("Correction").fill(MARKUP)
    button(page, "Save").click()
    expect(page.get_by_role("list", name="Timeline")).to_contain_text(MARKUP)
    [said] = shop.get("/sessions/judged/feedback")
    assert (said["score"], said["correction"], said["by"]) == (0, MARKUP, "pat")
    button(page, "Feedback").click()
    expect(page.get_by_role("dialog")).to_contain_text(MARKUP)

    strict = (shop.folder / "logos.toml").read_text().replace('then = "ask"', 'then = "deny"')
    assert shop.scripts.json("eval", "judged", "-c", shop.scripts.write("strict.toml", strict).name)["regressed"]
    page = visit("evaluations", PHONE)
    expect(page.get_by_role("article")).to_contain_text(re.compile("regressed.*strict.toml passes 0%"))
    assert fits(page)
    page.get_by_role("article").get_by_role("link").click()
    case = page.get_by_role("article", name="judged")
    expect(case).to_contain_text("Missing refund")
    assert fits(page)
    case.get_by_role("link", name="Compare").click()
    expect(page.locator(".diff")).to_contain_text("denied")
    assert len(shop.ledger.lines) == written


def test_files_are_attached_to_a_first_message_and_to_a_later_one(shop, visit):
    page, pdf = visit("new", PHONE), b"%PDF-1.4 %%EOF"

    def attach(*names):
        with page.expect_file_chooser() as opened:
            button(page, "Attach files").click()
        opened.value.set_files([{"name": name, "mimeType": "application/pdf", "buffer": pdf} for name in names])

    page.get_by_label("Session name").fill("attached")
    attach("invoice.pdf", "wrong.pdf")
    button(page, "Remove wrong.pdf").click()
    assert fits(page)
    page.get_by_label("Message").fill("Hello")
    button(page, "Send").click()
    rows = page.get_by_role("list", name="Timeline")
    expect(rows).to_contain_text("invoice.pdf")
    attach("<b>receipt.pdf")
    button(page, "Send").click()
    expect(rows).to_contain_text("<b>receipt.pdf")
    expect(page.locator(".attached")).to_be_hidden()
    said = [event["content"]["images"] for event in shop.events("attached", "message.received")]
    assert [[one["name"] for one in files] for files in said] == [["invoice.pdf"], ["<b>receipt.pdf"]]
