import itertools
from collections.abc import Iterator
from typing import Annotated, Final

from cyclopts import Parameter
from rich.text import Text

from logos.cli.options import ACTING, Acting, Common, Seq, Session
from logos.cli.screen import Piece, output, styled, table
from logos.cli.text import write_json
from logos.events.errors import UsageError
from logos.events.messages import Attachment, Message, ToolCall, ToolResult
from logos.events.messages import Text as Words
from logos.history.explain import Seen
from logos.history.text import arguments, count

Seqs = Annotated[tuple[int, ...], Parameter(metavar="SEQ")]
RUN: Final = 3  # More entries than this that are out for one reason take one line.
COLOURS: Final = {"in": "green", "part": "yellow", "out": "dim"}


async def context(
    session: Session,
    /,
    *,
    at: Seq | None = None,
    pages: bool = False,
    pin: Seqs = (),
    exclude: Seqs = (),
    restore: Seqs = (),
    common: Acting = ACTING,
) -> None:
    """
    Args:
        at: Show the last request at or before this event. `logos show` has their numbers.
        pages: Show only the page table, with a line for every entry.
        pin: Keep this message, reply or result in every request from now on.
        exclude: Take this one out of the model's view.
        restore: End this one's pin or exclusion, or bring it back in.
    """
    moves = {"pinned": pin, "excluded": exclude, "restored": restore}
    if any(moves.values()):
        if at is not None:
            raise UsageError("A move applies from the next request on, so leave out --at.")
        await move(common, session, moves)
        return
    async with common.runtime() as rt:
        seen = await rt.history.context(session, at)
    if common.json:
        write_json(seen)
        return
    tools = ", ".join(offer.name for offer in seen.tools) or "none"
    size = f"about {seen.tokens:,}{f' of {seen.window:,}' if seen.window else ''} tokens"
    output(styled((f"request {seen.seq} · {count(len(seen.messages), 'message')} · {size} · tools: {tools}", "dim")))
    if not seen.exact:
        output(styled(("This is not exactly what was sent: content has been erased since.", "yellow")))
    for message in () if pages else seen.messages:
        output(styled(), *shown(message))
    output(styled())
    table((">SEQ", "FROM", ">TOKENS", "VIEW", "WHY", "TEXT"), list(rows(seen, every=pages)))


async def move(common: Common, session: str, moves: dict[str, Seqs]) -> None:
    async with common.runtime() as rt:
        for (verb, seqs), make in zip(moves.items(), (rt.pin, rt.exclude, rt.restore), strict=True):
            for seq in seqs:
                await make(session, seq)
                if not common.json:
                    output(styled(f"@{seq} is {verb}, from the next request on."))
    if common.json:
        write_json({"session": session, **moves})


def rows(seen: Seen, every: bool) -> Iterator[list[Piece]]:
    for (place, why), members in itertools.groupby(seen.pages, lambda page: (page.place, page.why)):
        run = list(members)
        view: Piece = place, COLOURS[place]
        if place == "out" and len(run) > RUN and not every:
            tokens = sum(page.tokens for page in run)
            yield [f"{run[0].seq}-{run[-1].seq}", f"{len(run):,} entries", f"{tokens:,}", view, why, run[0].gist]
        else:
            yield from ([str(page.seq), page.role, f"{page.tokens:,}", view, why, page.gist] for page in run)


def shown(message: Message) -> Iterator[Text]:
    yield styled((message.role, "bold magenta"))
    for part in message.parts:
        if isinstance(part, Words):
            yield styled(part.text)
        elif isinstance(part, ToolCall):
            yield styled("→ ", (part.name, "bold cyan"), arguments(part.args))
        elif isinstance(part, ToolResult):
            yield styled((f"← {part.name} ", "red" if part.error else "green"), part.text)
        else:
            yield styled(
                (f"[{part.media_type if isinstance(part, Attachment) else f'private to {part.origin}'}]", "dim")
            )
