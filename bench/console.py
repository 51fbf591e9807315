"""The console in headless Chromium: how quick it is on a long session and on long lists, and pictures of it."""

import argparse
import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from served import DESK, SECRETS, Shop, chromium
from support import ROOT

LONG = """
    from logos import Agent, Budget, Reply, ToolCall, model, tool

    @tool(effect="read", isolation="inline")
    def successor(number: int) -> int:
        return number + 1

    @model(isolation="inline")
    def counter(messages):
        number = int(messages[-1].text)
        return Reply(f"That makes {number}.", [ToolCall("successor", {"number": number})] * 10 * (number < STEPS))

    Agent("counter", model=counter, tools=[successor], budget=Budget(steps=10**6)).run("0", session="long")
"""
MANY = """
    import asyncio
    from logos import Agent, Runtime, ToolCall, tool
    from logos.testing import Script

    @tool(approval=True)
    def pay(order: str) -> str:
        return "Paid."

    payer = Agent("payer", model=Script(ToolCall("pay", {"order": "A7"}), "Done."), tools=[pay])
    talker = Agent("talker", model=Script("Your parcel is on its way."))

    async def main():
        async with Runtime() as rt:
            for first in range(0, 10_000, 100):
                await asyncio.gather(*(
                    rt.run(payer if n % 10 < 3 else talker, f"About order {n}.", session=f"ticket-{n}",
                           vars={"tenant": f"t{n // 10 % 100}"})
                    for n in range(first, first + 100)))

    asyncio.run(main())
"""
ANSWER = """say ## Your options

| Order | Item | Refund |
|---|---|--:|
| A7 | Espresso grinder | $189.00 |
| B2 | Filter papers | $12.00 |

1. Call it **like this**:
   ```python
   refund(*args, **kwargs)
   ```
2. Or read [the terms](https://example.com/terms)."""
EVENTS_A_STEP = 33  # A model call and ten tool calls, of three events each.
# By the page's own clock, from a change of address or a click on a button to the frame that has the element.
STOPWATCH = """async ([place, selector, text]) => {
    const isNamed = (one) => [one.textContent, one.title].includes(place);
    const button = [...document.querySelectorAll("main button")].find(isNamed);
    const began = performance.now();
    button ? button.click() : location.assign(place);
    const isThere = () => [...document.querySelectorAll(selector)].some((one) => one.textContent.includes(text));
    do await new Promise(requestAnimationFrame); while (!isThere());
    return performance.now() - began;
}"""
FAULTS = "[...document.querySelectorAll('html, .scroll, dialog')].some((one) => one.scrollWidth > one.clientWidth)"


def signed_in(shop, browser, **options):
    page = browser.new_page(**{"viewport": {"width": 1360, "height": 860}, **options})
    page.goto(f"{shop.url}/#token={SECRETS['admin']}")
    page.wait_for_selector(".composer")
    return page


def build(shop, script):
    builder = shop.scripts.start(shop.scripts.write("builder.py", script))
    assert not builder.communicate()[1] and builder.returncode == 0


def medians(page, steps, rounds=5):
    """Each step has a name, a place or a button, and an element to wait for with some text. `steps` takes the round."""
    times = {}
    for name, place, selector, *text in (step for number in range(rounds) for step in steps(number)):
        times.setdefault(name, []).append(page.evaluate(STOPWATCH, [place, selector, "".join(text)]))
    return {f"ms to {name}": round(statistics.median(found)) for name, found in times.items() if name}


def speed(shop, browser, events=100_000):
    build(shop, LONG.replace("STEPS", str(events // EVENTS_A_STEP + 1)))
    head = shop.get("/sessions/long")["seq"]

    def steps(number):
        middle = EVENTS_A_STEP * (head // EVENTS_A_STEP // 2 + 100 * number) + 4
        yield "open it, at its end", "#/sessions/long", f".row[data-seq='{head}']"
        yield "jump to an event in the middle", f"#/sessions/long/timeline?at={middle}", ".row[aria-current]"
        yield "show why that happened", "Why", ".causes"
        yield "show what the model saw", "Model saw", ".seen"
        yield "chart the context", "#/sessions/long/context", ".chart"
        yield "", "#/sessions/long/context", ".pages"
        yield "", "#/inbox", ".empty"

    return {"events": head, **medians(signed_in(shop, browser), steps)}


def lists(shop, browser):
    build(shop, MANY)
    page = signed_in(shop, browser)
    first = medians(page, lambda _: [("search first, which builds the index", "#/search?text=parcel", ".hit")], 1)

    def steps(number):
        yield "open the inbox", "#/inbox", "main .pager", "1\N{EN DASH}50 of 3,000"
        yield "turn its page", "Next page", "main .pager", "51\N{EN DASH}100"
        yield "show its last page", "#/inbox?offset=2950", "main .pager", "2,951"
        yield "filter it by a var", f"#/inbox?vars=tenant=t{number}", "main .pager", "30 waits"
        yield "filter sessions by name", f"#/new?name=ticket-99{number}", ".side .pager", "11 sessions"
        yield "filter them by a var", f"#/new?vars=tenant=t{number}", ".side .pager", "of 100 sessions"
        yield "filter them by agent", "#/new?agent=talker", ".side .pager", "of 7,000"
        yield "filter them by status", "#/new?status=waiting", ".side .pager", "of 3,000"
        yield "list them all", "#/new", ".side .pager", "of 10,000"
        yield "search, with 7,000 hits", "#/search?text=parcel", "main .pager", "of 7,000"

    return first | medians(page, steps)


def tickets(shop):
    def start(session, prompt, tenant="acme", **more):
        return shop.post("/sessions", prompt=prompt, session=session, vars={"tenant": tenant}, **more)

    start("ticket-4117", "Please refund order B2, the filters were the wrong size.")
    shop.post("/sessions/ticket-4117/forks", at=3, message="Hello, is anyone there?", session="what-if")
    start("ticket-4118", "Where is my parcel?", "globex")
    start("ticket-4120", "The kettle in order C9 leaks.", "globex")
    start("ticket-4121", "The filters in order B2 were the wrong size. Refund them.")
    shop.post("/sessions/ticket-4121/messages", prompt="The grinder in order A7 arrived broken. Refund that too.")
    return start


def screenshot(shop, browser):
    tickets(shop)
    page = signed_in(shop, browser, viewport={"width": 1440, "height": 900}, device_scale_factor=1.5)
    page.goto(f"{shop.url}/#/sessions/ticket-4121")
    page.get_by_text("refund", exact=True).nth(1).click()
    page.get_by_role("button", name="Why").click()
    page.wait_for_selector(".causes")
    page.mouse.move(0, 0)
    page.evaluate("document.querySelector('.timeline .scroll').scrollTop = 1e6")
    time.sleep(2)  # For the wait to show in the waterfall.
    page.screenshot(path=ROOT / "docs" / "console.png")
    return {}


def views(shop, browser):
    """Every view, in both themes and at two widths, in a new folder."""
    start, folder = tickets(shop), Path(tempfile.mkdtemp(prefix="views-"))
    start("doubt", "ship C9")
    start("question", "ask Which do you mean?\n\n- the **grinder**\n- the `kettle`")
    start("budget", "echo more", agent="thrifty")
    start("no-price", "Hello.", agent="unpriced")
    start("answer", ANSWER)
    team = start("team", "Refund order B2.", agent="lead")["seq"]
    start("undone", "Refund order B2.")
    shop.post("/sessions/undone/undo")
    for word in ("one", "two", "three", "four", "five", "six"):
        start("paged", f"Part {word}. " * 50, agent="forgetful")
    order = {"id": "A7", "type": "order", "data": {"item": "Espresso grinder", "note": "It arrived broken. " * 6}}
    ada, placed = {"id": "ada", "type": "customer"}, {"type": "placed", "source": "ada", "target": "A7"}
    shop.post("/sessions/ticket-4118/graph", changes=[order, ada, placed])
    changes = {"message": "Please refund order A7.", "instructions": "You handle returns for a tea shop."}
    shop.post("/sessions/ticket-4117/forks", at=3, session="other", **changes)
    strict = (shop.folder / "logos.toml").read_text().replace('then = "ask"', 'then = "deny"')
    evaluation = shop.scripts.json("eval", "ticket-4117", "-c", shop.scripts.write("strict.toml", strict).name)["name"]
    places = {
        "new": ("new", ".notice"),
        "inbox": ("inbox", ".wait"),
        "waiting": ("sessions/ticket-4121", ".wait"),
        "answer": ("sessions/answer", ".sheet"),
        "team": (f"sessions/team/timeline?at={team}&show=why", ".causes"),
        "event": ("sessions/undone/timeline?at=13", "aside .facts"),
        "context": ("sessions/paged/context", ".pages"),
        "graph": ("sessions/ticket-4118/graph?item=A7", ".facts"),
        "compare": ("sessions/other/compare", ".diff"),
        "search": ("search?text=refund&vars=tenant=acme", ".hit"),
        "stats": ("stats", ".tiles"),
        "agents": ("agents", ".plugin"),
        "evaluations": ("evaluations", "article"),
        "evaluation": (f"evaluations/{evaluation}", "table"),
        "feedback": ("sessions/ticket-4117", ".row", "Feedback", "dialog"),
        "edit": ("sessions/ticket-4121", ".wait", "Edit the call", ".editor textarea"),
        "fork": ("sessions/ticket-4117/timeline?at=13", ".facts", "Fork from here", "dialog"),
        "undo": ("sessions/ticket-4117", ".row", "Undo", "dialog"),
        "filters": ("new?agent=shop", ".composer", "More filters", ".more select"),
    }
    too_wide = 0
    for (width, height), theme in itertools.product([(1360, 860), (390, 800)], ["light", "dark"]):
        page = signed_in(shop, browser, viewport={"width": width, "height": height}, color_scheme=theme)
        page.on("pageerror", lambda error: print(error.stack, file=sys.stderr))
        for name, (place, selector, *more) in places.items():
            page.goto(f"{shop.url}/#/{place}")
            page.wait_for_selector(selector)
            if more:
                if name == "filters" and width < 800:
                    page.get_by_role("button", name="Menu").click()
                page.get_by_role("button", name=more[0], exact=True).or_(
                    page.locator("summary", has_text=more[0])
                ).click()
                page.wait_for_selector(more[1])
            too_wide += page.evaluate(FAULTS)
            page.screenshot(path=folder / f"{name}-{width}-{theme}.png")
        page.goto(f"{shop.url}/#/inbox")
        for name in ("doubt", "budget"):
            page.locator(".wait", has=page.get_by_role("link", name=name)).evaluate("card => card.scrollIntoView()")
            page.screenshot(path=folder / f"{name}-{width}-{theme}.png")
        page.route("**/api/**", lambda route: route.fulfill(status=502))
        page.wait_for_selector(".stale")
        page.screenshot(path=folder / f"stale-{width}-{theme}.png")
        page.evaluate("localStorage.clear(), location.reload()")
        page.wait_for_selector(".signin")
        page.screenshot(path=folder / f"signin-{width}-{theme}.png")
        page.close()
    return {"has the pictures": str(folder), "views are too wide": too_wide}


if __name__ == "__main__":
    scenarios = {scenario.__name__: scenario for scenario in (speed, lists, screenshot, views)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=scenarios)
    scenario = scenarios[parser.parse_args().scenario]
    flags, pace = DESK * (scenario is views), "0.03" if scenario is screenshot else "0"
    with (
        tempfile.TemporaryDirectory() as folder,
        Shop(Path(folder), *flags, SHOP_PACE=pace) as shop,
        chromium() as browser,
    ):
        for name, figure in scenario(shop, browser).items():
            print(f"{figure:>10}  {name}")
