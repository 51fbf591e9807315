import time
from typing import Annotated

from cyclopts import Parameter

from logos.api import Log
from logos.cli.options import COMMON, Common
from logos.cli.screen import Screen, styled
from logos.cli.text import write_json
from logos.events.errors import UsageError
from logos.history.text import count


async def migrate(
    to: Annotated[str, Parameter(help="The postgresql:// address of a database with no sessions.")],
    /,
    *,
    common: Common = COMMON,
) -> None:
    old, new = common.where, Log(to)
    if not old.is_file or new.is_file:
        raise UsageError("Migrate from a file, given with --log, to a postgresql:// address.")
    screen, told = Screen(), [time.monotonic()]

    def progress(done: int, total: int) -> None:
        if time.monotonic() - told[0] > 2:
            told[0] = time.monotonic()
            screen.print(styled(f"{done:,} of {count(total, 'session')}"))

    sessions, events = old.migrate(new, progress)
    if common.json:
        write_json({"sessions": sessions, "events": events})
    copied = f"Copied and verified {count(sessions, 'session')} and {count(events, 'event')}."
    screen.print(
        styled(f"{copied} Use only {new.label} from now on: {old.label} is unchanged, and would repeat its work.")
    )
