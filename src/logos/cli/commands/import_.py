import sys
from typing import Annotated

from logos.cli.options import COMMON, FREE_TEXT, Common, File, Name
from logos.cli.screen import listed, output, styled
from logos.cli.text import write_json
from logos.history import files
from logos.history.text import count


async def import_(file: Annotated[File, FREE_TEXT], /, *, session: Name | None = None, common: Common = COMMON) -> None:
    """
    Args:
        file: An export, or OpenAI or Anthropic messages, as JSON or JSON Lines. With -, standard input.
        session: A name for the session. Several conversations are numbered after it. By default, the file's name.
    """
    source = sys.stdin.buffer.read(files.MAX_BYTES + 1) if file == "-" else file
    async with common.runtime(create=True) as rt:
        found = await rt.history.import_(source, session=session)
    if common.json:
        write_json(found)
        return
    new = [one for one in found if one.new]
    events = count(sum(one.events for one in new), "event")
    output(styled((f"Imported {count(len(new), 'session')}, with {events}.", "bold")))
    output(*listed([f"  {one.session}{'' if one.new else ' was here already'}" for one in found]))
