"""How a session stands, for people: its answer, what it waits for, and the exact command that comes next."""

from collections.abc import Iterator
from typing import Final

from rich.text import Text

from logos.api import NOT_RUNNING, Result, Wait
from logos.cli.options import Common
from logos.cli.screen import styled
from logos.history.text import arguments, as_text, brief, count, moment, spending
from logos.history.timeline import COLOURS

WAITING: Final = 3
MOST_UNSETTLED: Final = 3
WAYS_OUT: Final = {  # The commands that close each kind of wait.
    "approval": ("approve", "deny"),
    "budget": ("approve", "deny"),
    "question": ("answer TEXT",),
    "doubt": ("settle --done RESULT", "settle --not-done"),
    "unsettled": ("settle --done RESULT", "settle --not-done"),
}
DIFF: Final = {"+": "green", "-": "red", "@": "cyan"}
UNDO_GROUPS: Final = {  # What each is called after an undo and in a dry run, and its colour.
    "undone": ("undone", "would undo", "green"),
    "failed": ("not undone", "not undone", "red"),
    "irreversible": ("stands", "would stand", "yellow"),
    "unknown": ("outcome unknown", "outcome unknown", "yellow"),
}


def exit_status(result: Result, *wanted: str) -> int:
    """`wanted` are the endings, beside `done`, that the command was meant to reach."""
    if result.status == "waiting":
        return WAITING
    return 0 if result.status in ("done", *wanted) and not result.error else 1


def summary(result: Result) -> Text:
    usage = result.usage
    facts = f" · {spending(usage.steps, usage.tokens, usage.usd, usage.unpriced)} · session {result.session}"
    left = sum(len(effects) for group, effects in (result.undo or {}).items() if group != "undone")
    but = f", but for {count(left, 'effect')}" if left and result.status == "undone" else ""
    return styled((result.status, f"bold {COLOURS.get(result.status, 'default')}"), (but, "yellow"), (facts, "dim"))


def describe(wait: Wait) -> Iterator[Text]:
    """All that a person needs in order to decide. Nothing is shortened: the end of an argument matters too."""
    assignee = f" for {wait.assignee}" if wait.assignee else ""
    yield styled((f"{wait.id} {wait.kind}{assignee}: ", "bold yellow"), wait.why.replace("\n", "\n  "))
    if wait.tool and wait.kind not in ("question", "timer"):
        yield styled("  ", (wait.tool, "bold cyan"), arguments(wait.args))
    for label, value in (("result", wait.result), ("answer", wait.answer)):
        if value is not None:
            yield styled((f"  {label}: ", "dim"), as_text(value).replace("\n", "\n  "))
    for line in (wait.preview or "").rstrip("\n").split("\n") if wait.preview else ():
        yield styled(("  │ ", "dim"), (line, DIFF.get(line[:1], "")))
    if wait.key:
        yield styled((f"  key {wait.key}", "dim"))
    if wait.until is not None:
        yield styled((f"  until {moment(wait.until)}", "dim"))


def next_commands(common: Common, session: str, wait: Wait) -> Iterator[str]:
    if wait.kind == "event":
        yield common.command("emit", session, wait.args["type"], "JSON")
    elif wait.kind not in WAYS_OUT:
        yield common.command("resume", session)
    for verb, *rest in map(str.split, WAYS_OUT.get(wait.kind, ())):
        words, options = ([], rest) if verb == "settle" else (rest, [])
        yield common.command(verb, session, wait.id, *words, options=options)


def outlook(common: Common, result: Result) -> Iterator[Text]:
    """Why a session has stopped short, and how to go on."""
    if result.error:
        yield styled(("error: ", "bold red"), result.error)
    if result.status == "failed" and result.undo:
        yield styled("Mend that, and repeat the undo. What it has undone already is not undone twice.")
    elif result.status == "failed":
        yield styled("To try again:\n  ", (common.command("resume", result.session), "bold"))
    for wait in [*result.waits, *result.unsettled[-MOST_UNSETTLED:]]:
        yield from describe(wait)
        if wait.why == NOT_RUNNING:  # No command can stand in for the user's own code.
            continue
        when = "To go on:" if wait.kind in (*WAYS_OUT, "event") else "After that:"
        commands = ((f"\n  {line}", "bold") for line in next_commands(common, result.session, wait))
        yield styled(when if wait in result.waits else "Once you know what became of it:", *commands)
    if more := len(result.unsettled[:-MOST_UNSETTLED]):
        yield styled(f"{count(more, 'earlier call')} ended like that too. --json lists them all.")
    if any(wait.kind in ("timer", "event") and wait.until for wait in result.waits):
        yield styled("To have it go on by itself, keep this running:\n  ", (common.command("worker"), "bold"))


def undone(result: Result, dry_run: bool = False) -> Iterator[Text]:
    groups = result.undo or {}
    for group, (past, planned, colour) in UNDO_GROUPS.items():
        for effect in groups.get(group, ()):
            call = effect["tool"] + arguments(effect["args"], 80)
            where = "" if effect["session"] == result.session else f" of {effect['session']}"
            yield styled(
                (f"{planned if dry_run else past}: ", colour), call, (f" (event {effect['seq']}{where})", "dim")
            )
            if said := effect.get("note"):
                yield styled(f"  {brief(said, 300)}")
    if not any(groups.values()):
        yield styled("There are no effects to undo.")
