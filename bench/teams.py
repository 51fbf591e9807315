"""What it costs a team to stay in step: with no sync, a periodic barrier, pairwise sync, and the board.

python -m bench.teams [--sizes 2 8 128] [--chart docs/teams.svg]
"""

import argparse
import asyncio
import math
import sys
import tempfile
from pathlib import Path
from statistics import mean

from bench.reacting.regimes import Trial
from bench.speed.chart import STYLE, text

REGIMES = {"none": "#8c959f", "barrier": "#d4a72c", "pairwise": "#cf5c5c", "board": "#2f81f7"}
PANELS = {  # Each figure's title, and whether its scale is logarithmic.
    "stale": ("Share of actions on stale facts", False),
    "gamma": ("Stability index Γ", False),
    "seconds": ("Seconds for the task", False),
    "messages": ("Sync messages a member", True),
    "tokens": ("Sync tokens a member", True),
    "steps": ("Model steps a member", False),
}
MEMBERS = 32  # A smaller team is run until this many members have been measured.
WIDTH, HEIGHT, PLOT_WIDTH, PLOT_HEIGHT = 300, 215, 225, 135


def measure(regime, k, members):
    runs = []
    for seed in range(math.ceil(min(members / k, 4))):
        with tempfile.TemporaryDirectory() as folder:
            runs.append(asyncio.run(Trial(regime, k, seed).run(f"{folder}/log.db")))
    return {name: None if runs[0][name] is None else mean(run[name] for run in runs) for name in runs[0]}


def collapse(by_size):
    """Where a quarter of the actions are on stale facts, and where syncing costs four times what it did at k = 8."""
    base = by_size.get(8) or next(iter(by_size.values()))
    wrong = next((k for k, found in by_size.items() if found["stale"] > 0.25), None)
    dear = next((k for k, found in by_size.items() if found["tokens"] > 4 * base["tokens"] > 0), None)
    causes = [wrong and f"in correctness at k = {wrong}", dear and f"in cost at k = {dear}"]
    return f"collapses {' and '.join(filter(None, causes))}" if any(causes) else "does not collapse"


def panel(results, figure, x, y):
    title, is_log = PANELS[figure]
    scale = (lambda value: math.log10(1 + value)) if is_log else (lambda value: value)
    top = max(found[figure] for by_size in results.values() for found in by_size.values())
    top = 10 ** math.ceil(math.log10(1 + top)) if is_log else 1 if top <= 1 else 2 * math.ceil(top / 2)
    sizes = list(results["board"])
    left = {k: x + 42 + PLOT_WIDTH * place / max(1, len(sizes) - 1) for place, k in enumerate(sizes)}

    def height(value):
        return y + 28 + PLOT_HEIGHT * (1 - scale(value) / scale(top))

    yield text(x, y + 10, title, "heading")
    for tick in [0, *(10**n for n in range(1, round(math.log10(top)) + 1))] if is_log else (0, top / 2, top):
        yield f'<path d="M{x + 42} {height(tick):.1f}h{PLOT_WIDTH}" class="page"/>'
        yield text(x + 36, height(tick) + 4, f"{tick:,g}", "quiet note", "end")
    yield from (text(left[k], y + PLOT_HEIGHT + 46, k, "quiet note", "middle") for k in sizes)
    for regime, by_size in results.items():
        points = " ".join(f"{left[k]:.1f},{height(found[figure]):.1f}" for k, found in by_size.items())
        yield f'<polyline points="{points}" fill="none" stroke="{REGIMES[regime]}" stroke-width="2.2"/>'


def draw(results):
    width, height, title = 3 * WIDTH + 40, 2 * HEIGHT + 70, "Staying in step, by the size of the team"
    shapes = [f'<rect x="0.5" y="0.5" width="{width - 1}" height="{height - 1}" rx="8" class="page"/>']
    shapes.append(text(28, 40, title, "title"))
    for place, (regime, colour) in enumerate(REGIMES.items()):
        shapes.append(f'<path d="M{520 + 100 * place} 35h18" stroke="{colour}" stroke-width="3"/>')
        shapes.append(text(544 + 100 * place, 39, regime))
    for place, figure in enumerate(PANELS):
        shapes += panel(results, figure, 28 + WIDTH * (place % 3), 72 + HEIGHT * (place // 3))
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" role="img">'
    return "\n".join([opening, f"<title>{title}</title><style>{STYLE}</style>", *shapes, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="+", default=[2, 4, 8, 16, 32, 64, 128])
    parser.add_argument("--members", type=int, default=MEMBERS)
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    results = {regime: {} for regime in REGIMES}
    print(f"{'':9}{'k':>4}", *(f"{name:>9}" for name in PANELS))
    for regime, by_size in results.items():
        for k in options.sizes:
            by_size[k] = found = measure(regime, k, options.members)
            print(f"{regime:9}{k:4}", *(f"{found[name]:9.2f}" for name in PANELS), flush=True)
    for regime, by_size in results.items():
        print(f"{regime} {collapse(by_size)}.")
    ours = results["board"]
    wrong = sum(found["stale_when_confirmed"] for found in ours.values())
    print(f"On the board, {wrong:g} actions rested on a fact that was stale when their reads were confirmed.")
    growth = [ours[128][name] / ours[8][name] for name in ("messages", "tokens")] if {8, 128} <= ours.keys() else []
    if growth:
        print("From k = 8 to 128, a member's sync messages grow {:.2f} times, and its tokens {:.2f}.".format(*growth))
    if options.chart:
        options.chart.write_text(draw(results))
    return bool(wrong) or any(ratio > 2 for ratio in growth)


if __name__ == "__main__":
    sys.exit(main())
