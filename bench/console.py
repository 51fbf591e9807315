"""The console in headless Chromium: how quick it is on a long session, and the README's picture of it."""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from served import SECRETS, Shop, chromium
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
EVENTS_A_STEP = 33  # A model call and ten tool calls, of three events each.
# By the page's own clock, from a change of address or a click on a button to the frame that has the element.
STOPWATCH = """async ([place, selector]) => {
    const button = [...document.querySelectorAll("aside button")].find((one) => one.textContent === place);
    const began = performance.now();
    button ? button.click() : location.assign(place);
    do await new Promise(requestAnimationFrame); while (!document.querySelector(selector));
    return performance.now() - began;
}"""


def signed_in(shop, browser, **options):
    page = browser.new_page(**{"viewport": {"width": 1360, "height": 860}, **options})
    page.goto(f"{shop.url}/#token={SECRETS['admin']}")
    page.wait_for_selector(".composer")
    return page


def speed(shop, browser, events=100_000, rounds=5):
    builder = shop.scripts.start(shop.scripts.write("long.py", LONG.replace("STEPS", str(events // EVENTS_A_STEP + 1))))
    assert not builder.communicate()[1] and builder.returncode == 0
    head, page, times = shop.get("/sessions/long")["seq"], signed_in(shop, browser), {}

    def timed(name, place, selector):
        times.setdefault(f"ms to {name}", []).append(page.evaluate(STOPWATCH, [place, selector]))

    for number in range(rounds):
        middle = EVENTS_A_STEP * (head // EVENTS_A_STEP // 2 + 100 * number) + 4
        timed("open it, at its end", "#/sessions/long", f".row[data-seq='{head}']")
        timed("jump to an event in the middle", f"#/sessions/long/timeline?at={middle}", "aside .facts")
        timed("show why that happened", "Why", ".causes")
        timed("show what the model saw", "Model saw", ".seen")
        timed("", "Event", "aside .facts")
        elements = page.evaluate("document.querySelectorAll('*').length")
        timed("chart the context", "#/sessions/long/context", ".chart")
        timed("", "#/inbox", ".empty")
    medians = {name: round(statistics.median(found)) for name, found in times.items() if name != "ms to "}
    return {"events": head, **medians, "elements in the page": elements}


def screenshot(shop, browser):
    shop.post("/sessions", prompt="Please refund order B2, the filters were the wrong size.", session="ticket-4117")
    shop.post("/sessions/ticket-4117/forks", at=3, message="Hello, is anyone there?", session="what-if")
    shop.post("/sessions", prompt="Where is my parcel?", session="ticket-4118")
    shop.post("/sessions", prompt="The kettle in order C9 leaks.", session="ticket-4120")
    shop.post("/sessions", prompt="The filters in order B2 were the wrong size. Refund them.", session="ticket-4121")
    page = signed_in(shop, browser, viewport={"width": 1440, "height": 850}, device_scale_factor=1.5)
    shop.post("/sessions/ticket-4121/messages", prompt="The grinder in order A7 arrived broken. Refund that too.")
    page.goto(f"{shop.url}/#/sessions/ticket-4121")
    page.get_by_text("refund", exact=True).nth(1).click()
    page.get_by_role("button", name="Why").click()
    page.wait_for_selector(".causes")
    page.wait_for_selector(".session[data-session='ticket-4121'] .light.warn")
    page.mouse.move(0, 0)
    time.sleep(2)  # For the wait to show in the waterfall.
    page.screenshot(path=ROOT / "docs" / "console.png")
    return {}


if __name__ == "__main__":
    scenarios = {scenario.__name__: scenario for scenario in (speed, screenshot)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=scenarios)
    scenario = scenarios[parser.parse_args().scenario]
    with tempfile.TemporaryDirectory() as folder, Shop(Path(folder), SHOP_PACE="0.03") as shop, chromium() as browser:
        for name, figure in scenario(shop, browser).items():
            print(f"{figure:>10}  {name}")
