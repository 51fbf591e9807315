"""Errors raised to the caller. Failures of the outside world are events instead."""

from collections.abc import Iterable


class LogosError(Exception):
    """Something Logos could not do. The message names the cause and the way out."""


class UsageError(LogosError):
    """The request or the configuration is wrong, and nothing was changed."""


class Conflict(LogosError):
    """It collides with what is there already, and none of it was applied."""


class Contradiction(Conflict, UsageError):
    """A key or a wait has been used for something else."""


class Mismatch(Conflict):
    """Code that is run again has asked for something else than it did at the event `seq`, or for more `at_end`."""

    def __init__(self, message: str, seq: int = 0, at_end: bool = False) -> None:
        super().__init__(message)
        self.seq, self.at_end = seq, at_end


class Forbidden(UsageError):
    """It is for someone else to do."""


class NotFound(UsageError):
    """There is no such session. Other sessions' names are only in a note, since the message may reach a client."""

    def __init__(self, session: str, others: Iterable[str] = ()) -> None:
        super().__init__(session)
        self.add_note(suggest(session, (other for other in others if other != session)))

    def __str__(self) -> str:
        return f"There is no session named {self.args[0]!r}."


def sentence(text: object) -> str:
    """Someone else's words with a full stop, so that they do not run into the sentence that follows."""
    if "\n" in (said := str(text).strip()) and str(text).endswith("\n"):
        return str(text)  # Whole lines, such as a program's output, are set apart already.
    return said if not said or said.rstrip("\"')]").endswith((*".!?…", "\N{IDEOGRAPHIC FULL STOP}")) else f"{said}."


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that points from a mistaken name to the right ones."""
    import difflib

    names = sorted(choices)
    if close := difflib.get_close_matches(word, names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(names[:30])}." if names else "There are none."
