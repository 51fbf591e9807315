"""`context`: what the model saw."""

from collections.abc import Iterator

from rich.text import Text

from logos.cli.options import COMMON, Common, Session
from logos.cli.screen import output, styled
from logos.cli.text import arguments, count, write_json
from logos.events.messages import Image, Message, ToolCall, ToolResult
from logos.events.messages import Text as Words


async def context(session: Session, /, *, at: int | None = None, common: Common = COMMON) -> int:
    """
    Args:
        at: Show the last request at or before this event. `logos show` has their numbers.
    """
    async with common.runtime() as rt:
        seen = await rt.history.context(session, at)
    if common.json:
        write_json(seen)
        return 0
    tools = ", ".join(offer.name for offer in seen.tools) or "none"
    output(styled((f"request {seen.seq} · {count(len(seen.messages), 'message')} · tools: {tools}", "dim")))
    if not seen.exact:
        output(styled(("This is not exactly what was sent: content has been erased since.", "yellow")))
    for message in seen.messages:
        output(styled(), *shown(message))
    return 0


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
            yield styled((f"[{part.media_type if isinstance(part, Image) else f'private to {part.origin}'}]", "dim"))
