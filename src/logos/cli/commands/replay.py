from collections.abc import Iterator

from rich.text import Text

from logos.cli.options import ACTING, Acting, Config, Known, load
from logos.cli.screen import Screen, output, styled
from logos.cli.text import write_json
from logos.history.replay import Replay
from logos.history.text import count


async def replay(
    session: Known | None = None, /, *, config: Config = None, logged: bool = False, common: Acting = ACTING
) -> int:
    """
    Args:
        session: The session's name. Without one, every session is replayed.
        logged: Replay with the agent as it was logged. By default, its file is read as it is today.
    """
    agent = load(config)
    with Screen().capturing():
        async with common.runtime() as rt:
            names = [session] if session is not None else [result.session for result in await rt.sessions()][::-1]
            found = [await rt.history.replay(name, agent, logged=logged) for name in names]
    same = sum(one.identical for one in found)
    if common.json:
        write_json(found if session is None else found[0])
    else:
        for one in found:
            if session is not None or one.note or not one.identical:
                output(*replayed(one))
        if session is None:
            output(styled(f"{same:,} of {count(len(found), 'session')} replay identically."))
    return int(same < len(found))


def replayed(found: Replay) -> Iterator[Text]:
    opening, _, changes = str(found).partition("\n")
    yield styled((opening, "green" if found.identical else "bold red"))
    if changes:
        yield styled(changes)
    if found.skipped:
        yield styled((f"{count(found.skipped, 'event')} came before an erasure, and could not be replayed.", "dim"))
    if found.trusted:
        yield styled((f"{count(found.trusted, 'step')} of flows had no code to run, so the record was used.", "dim"))
    if found.note:
        yield styled((found.note, "yellow"))
