"""The results as Markdown tables, which serve for the terminal and for the docs alike."""

import itertools
import re
import statistics

from bench.speed import chart
from bench.speed.environments import EXECUTORS, NAMES, BenchError
from bench.speed.figures import COMPARED, OWN, number
from bench.speed.measures import MEASURES, RUNTIMES
from bench.speed.targets import TARGETS

BLOCK = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)", re.DOTALL)
UNMEASURED = "not measured"


def table(header, rows):
    if not rows:
        return ""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def spread(samples):
    if not samples:
        return ""
    median = number(statistics.median(samples))
    return f"{median} ({number(min(samples))} to {number(max(samples))}, n={len(samples)})" if samples[1:] else median


def compared(results, measures):
    found = {figure: samples for figure in COMPARED if (samples := results.samples(figure, measures))}
    names = [name for name in RUNTIMES if any(name in samples for samples in found.values())]
    rows = [
        [", ".join(COMPARED[figure]), *(spread(samples.get(name)) for name in names)]
        for figure, samples in found.items()
    ]
    return table(["Beside the peers", *(NAMES[name] for name in names)], rows)


def own(results, measures):
    rows = [
        [label, spread(samples)]
        for (figure, contender), label in OWN.items()
        if (samples := results.samples(figure, measures).get(contender))
    ]
    return table(["Parts and scale", "Measured"], rows)


def verdicts(results, measures):
    rows = []
    for subject, target in itertools.product(EXECUTORS, TARGETS):
        if (measures is None or target.measure in measures) and subject in MEASURES[target.measure].contenders:
            try:
                value = target.value(results.about(subject))
            except KeyError:
                value = None
            measured = UNMEASURED if value is None else number(value) + target.unit
            label = target.label if subject == "logos" else f"Isolated. {target.label}"
            rows.append([label, measured, verdict(target, value, target.must), verdict(target, value, target.aim)])
    return table(["Target", "Measured", "Must reach", "Aim"], rows)


def verdict(target, value, bound):
    if bound is None:
        return ""
    wanted = f"{target.comparison} {bound:g}{target.unit}"
    return wanted if value is None else f"{'pass' if target.reaches(value, bound) else 'MISS'}: {wanted}"


def tables(results, measures=None):
    """For some measures, or for all."""
    return "\n\n".join(filter(None, (make(results, measures) for make in (compared, own, verdicts))))


def provenance(results):
    runs = results.runs
    hardware, days, commits = (
        " and ".join(dict.fromkeys(values))
        for values in zip(*((run["hardware"], run["began"][:10], f"`{run['commit']}`") for run in runs), strict=True)
    )
    return f"Measured on {days} at {commits}, in {f'{len(runs)} runs' if runs[1:] else 'one run'}, on {hardware}."


def write(results, page):
    """Replace the figures in a page, and draw the chart beside it."""
    text, picture = page.read_text(), page.with_suffix(".svg")
    if not results.taken:
        raise BenchError("Nothing has been measured yet. Run the benchmark first.")
    if not BLOCK.search(text):
        raise BenchError(f"{page} needs the lines <!-- figures --> and <!-- end of figures -->.")
    picture.write_text(chart.draw(results))
    legend = "A cell has the median, then the range and the number of samples. A lone figure is one sample."
    parts = [f"![Logos beside its peers]({picture.name})", provenance(results), legend]
    parts += filter(None, (compared(results, None), own(results, None)))
    page.write_text(BLOCK.sub(lambda _: "\n" + "\n\n".join(parts) + "\n\n", text))
