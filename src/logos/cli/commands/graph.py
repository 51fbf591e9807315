from collections.abc import Iterator
from typing import Annotated

from cyclopts import Parameter, validators

from logos.api import Item
from logos.cli.options import COMMON, Common, Seq, Session
from logos.cli.screen import Rows, Screen, output, styled, table
from logos.cli.text import write_json
from logos.events.errors import UsageError, suggest
from logos.events.values import normalise
from logos.history.text import as_text, brief, fields


async def graph(
    session: Session,
    /,
    *,
    at: Seq | None = None,
    type: Annotated[tuple[str, ...], Parameter(metavar="TYPE")] = (),
    around: Annotated[str | None, Parameter(metavar="ID")] = None,
    depth: Annotated[int, Parameter(metavar="N", validator=validators.Number(gte=0, lte=1000))] = 1,
    mermaid: bool = False,
    common: Common = COMMON,
) -> None:
    """
    Args:
        at: The graph as it was just after this event.
        type: Only objects of this type, and the relations between them. Repeat it for more.
        around: Only what is near the object with this id.
        depth: How many relations away is near. By default 1.
        mermaid: Print a Mermaid flowchart.
    """
    if mermaid and common.json:
        raise UsageError("Choose --mermaid or --json.")
    async with common.runtime() as rt:
        found = await rt.graph(session, at)
    if around is not None:
        if found.get(around) is None:
            raise UsageError(f"The graph has no {around!r}. {suggest(around, [o.id for o in found.objects()[:1000]])}")
        found = found.around(around, depth, type)
    objects = [item for item in found.objects() if around is not None or not type or item.type in type]
    ids = {item.id for item in objects}
    relations = [r for r in found.relations() if not type or (r.source in ids and r.target in ids)]
    if common.json:
        write_json({"objects": normalise(objects), "relations": normalise(relations)})
    elif mermaid:
        output(*map(styled, flowchart(objects, relations)))
    elif items := [*objects, *relations]:
        rows: Rows = [[(i.id, "bold"), i.type, str(i.version), str(i.seq), fields(i.data)] for i in items]
        table(["ID", "TYPE", ">VERSION", ">EVENT", "DATA"], rows)
    else:
        Screen().print(styled(f"The graph of {session} has nothing{' of that type' if type else ''}."))


def flowchart(objects: list[Item], relations: list[Item]) -> Iterator[str]:
    nodes = {item.id: f"n{number}" for number, item in enumerate(objects, 1)}
    yield "flowchart LR"
    for item in objects:
        yield f'  {nodes[item.id]}["{label(item, f"{item.id}: {item.type}")}"]'
    for item in relations:
        yield f'  {nodes[item.source]} -->|"{label(item, item.type)}"| {nodes[item.target]}'


def label(item: Item, title: str) -> str:
    """Other characters than these go by number, so no text is ever Mermaid, Markdown or HTML."""
    lines = [title, *(brief(f"{name} = {as_text(value)}", 48) for name, value in list(item.data.items())[:6])]
    return "<br>".join("".join(c if c.isalnum() or c in " ,.-:=" else f"#{ord(c)};" for c in line) for line in lines)
