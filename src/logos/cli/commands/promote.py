from logos.cli.options import ACTING, Acting, DryRun, Known
from logos.cli.screen import Screen, output, styled
from logos.cli.text import write_json
from logos.history.text import count, fields


async def promote(session: Known, /, *, dry_run: DryRun = False, common: Acting = ACTING) -> None:
    """
    Args:
        session: The fork.
    """
    with Screen().capturing() as screen:
        async with common.runtime() as rt:
            changes = await rt.promote(session, dry_run=dry_run)
            origin = (await rt.info(session)).origin
            parent = origin[0] if origin else session
            if changes and not dry_run:
                await rt.result(parent)  # Its behaviors may react.
        if common.json:
            write_json({"session": session, "parent": parent, "dry_run": dry_run, "changes": changes})
            return
        for change in changes:
            mark = ("-", "red") if change.get("remove") else ("~", "yellow") if change["version"] else ("+", "green")
            output(styled(mark, f" {change['id']}  ", (fields(change.get("data", {})), "dim")))
        screen.print(
            styled(f"{'Would promote' if dry_run else 'Promoted'} {count(len(changes), 'change')} to {parent}.")
        )
