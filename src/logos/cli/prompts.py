"""Closing a wait at the terminal, and reading what people type or pipe in."""

import contextlib
import math
import sys

from logos.api import Handle, Runtime, Wait, check_prompt, settled_value
from logos.cli import signals, terminal
from logos.cli.options import person
from logos.cli.report import describe
from logos.cli.screen import Screen, styled
from logos.events.decoding import text_of
from logos.events.errors import UsageError
from logos.events.messages import Attachment, File, Image
from logos.events.values import MAX_VALUE_BYTES


def text_or_stdin(text: str) -> str:
    if text != "-":
        return text
    with signals.blocking():
        raw = sys.stdin.buffer.read(MAX_VALUE_BYTES + 1)
    if len(raw) > MAX_VALUE_BYTES:
        raise UsageError(f"Standard input is larger than {MAX_VALUE_BYTES >> 20} MB. Let a tool read it from a file.")
    return text_of(raw, "Standard input").rstrip("\n")


class WaitPrompt:
    """Asks about one wait. Ctrl-D, or `later`, raises EOFError and leaves the wait open."""

    def __init__(self, rt: Runtime, screen: Screen, session: str, wait: Wait) -> None:
        self._rt, self._screen, self._wait = rt, screen, wait
        self._target = session, wait.id

    async def ask(self) -> Handle:
        self._screen.print(styled(), *describe(self._wait))
        terminal.discard_typed()  # What was typed before the question is no answer to it.
        rt, target, by = self._rt, self._target, person()
        match self._wait.kind:
            case "question":
                while not (text := await self._line("Your answer:")):
                    pass
                return await rt.answer(*target, text, by=by)
            case "doubt":
                if await self._choose("Did it happen? [y]es, [n]o, [l]ater:") == "no":
                    return await rt.settle(*target, not_done=True, by=by)
                return await rt.settle(*target, done=settled_value(await self._line("Its result:") or "done"), by=by)
            case "budget":
                choice = await self._choose("Raise it? [y]es, [n]o, [l]ater, or an amount:", amounts=True)
            case _:
                choice = await self._choose("Approve? [y]es, [n]o, [l]ater:")
        if choice == "no":
            return await rt.deny(*target, by=by, note=await self._line("Why not? (optional)") or None)
        return await rt.approve(*target, by=by, amount=None if choice == "yes" else float(choice))

    async def _choose(self, question: str, amounts: bool = False) -> str:
        while True:
            typed = (await self._line(question)).lower()
            if typed in ("l", "later"):
                raise EOFError
            if typed in ("y", "yes", "n", "no"):
                return "yes" if typed[0] == "y" else "no"
            with contextlib.suppress(ValueError):
                if amounts and 0 < float(typed) < math.inf:
                    return typed

    async def _line(self, question: str) -> str:
        self._screen.console.print(styled((question, "bold"), " "), end="")
        line = ""
        try:
            line = await terminal.read_line()
        finally:
            if not line.endswith("\n"):
                self._screen.print(styled())
        if not line:
            raise EOFError
        return line.strip()


def message(text: str, images: tuple[str, ...], files: tuple[str, ...]) -> list[str | Attachment]:
    try:
        parts: list[str | Attachment] = [*map(Image.load, images), *map(File.load, files)]
    except OSError as error:
        what = f"The {'image' if error.filename in images else 'file'} {error.filename}"
        raise UsageError(f"{what} cannot be read: {error.strerror}. Correct the path.") from None
    parts.insert(0, text_or_stdin(text))
    check_prompt(parts)  # Before a log is made for it.
    return parts
