"""Telling a lost reply from an answer. After a lost reply, a request may be on its way still."""

import errno
import re
from collections.abc import Iterator
from subprocess import CalledProcessError
from typing import Final

from logos.events.values import clean

# Libraries have exceptions of their own, and agree on little but the words in their names.
LOST: Final = (
    r"Time[dD]?[oO]ut|Connection|Disconnect|^(Connect|Network|Transport|Socket|SSL|EOF|Rpc|Cancelled)Error$"
    r"|^(gaierror|IncompleteRead|BadStatusLine|EndOfStream|DeadlineExceeded|ServiceUnavailable|BadGateway)"
    r"|^(\w*Protocol|ChunkedEncoding|ClientPayload|ClientOS|BrokenResource|ClosedResource)Error$"
)
NEVER_SENT: Final = r"Refused|Connect(or)?(Error|Timeout)|NewConnection|NameResolution|gaierror|PoolTimeout"
# An error that has crossed a process, or was written by hand, has only its text.
LOST_WORDS: Final = (
    r"(?i)timed[ _-]?out|(read|write|request|gateway|socket|due to) ?time-?out|timeout(error|exception)"
    r"|deadline.?exceeded"
    r"|time-?out (error|after|exceeded|expired|while|waiting|of \d)|bad gateway|(HTTP|status|code|returned)\W+50[24]\b"
    r"|connection ?(was )?(error|reset|aborted|closed|lost|dropped|broken)|broken ?pipe|socket hang up|fetch failed"
    r"|ECONNRESET|ECONNABORTED|ETIMEDOUT|remote ?end closed|(server|remote) ?disconnected"
)
NEVER_SENT_WORDS: Final = r"(?i)connection refused|connect(ion)? ?(attempt )?timeout|ECONNREFUSED"
EXITS: Final = (18, 28, 52, 55, 56, 124, 137, 143, 255)  # Of curl, `timeout`, a shell's killed child, and ssh.
ERRNOS: Final = (errno.ETIMEDOUT, errno.EHOSTUNREACH, errno.EHOSTDOWN, errno.ENETUNREACH, errno.ENETDOWN)
GATEWAYS: Final = (408, 502, 503, 504, 520, 522, 524)  # The statuses by which a proxy says that it lost the reply.


def is_lost_reply(error: BaseException) -> bool:
    """Whether this is, or comes from, a connection or timeout error."""
    return any(map(is_cut_off, causes(error, hidden=True)))


def belies_refusal(error: BaseException) -> bool:
    """Whether a tool that says nothing happened cannot know that. `raise ... from None` says that it does."""
    if error.__suppress_context__ and not error.__cause__:
        return False
    return any(is_cut_off(one) and not was_never_sent(one) for one in causes(error, hidden=False))


def was_never_sent(error: BaseException) -> bool:
    """By its own type or by what it wraps. An earlier failure that was being handled is another request's."""
    if re.search(NEVER_SENT, type(error).__name__):
        return True
    wrapped = [
        one for one in (error.__cause__, getattr(error, "reason", None), *error.args) if isinstance(one, BaseException)
    ]
    return any(map(was_never_sent, wrapped)) if wrapped else bool(re.search(NEVER_SENT_WORDS, words(error)))


def explain(error: BaseException) -> str:
    """An exception in a line. Our own say it all, and another's has its type."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    is_ours = type(error).__module__.startswith("logos.")
    return clean(str(error) if is_ours else f"{type(error).__name__}: {error}")


def words(error: BaseException) -> str:
    try:
        return f"{error!s:.2000} {getattr(error, 'stderr', None) or ''!s:.2000}"
    except Exception:  # So may `__str__`.
        return ""


def causes(error: BaseException, hidden: bool) -> Iterator[BaseException]:
    found = [error]
    for one in found:
        context = one.__context__ if hidden or not one.__suppress_context__ else None
        inner = one.exceptions if isinstance(one, BaseExceptionGroup) else one.args
        for other in (one.__cause__, context, *inner):
            if isinstance(other, BaseException) and all(other is not seen for seen in found):
                found.append(other)
        yield one


def is_cut_off(error: BaseException) -> bool:
    if (isinstance(error, OSError) and error.errno in ERRNOS) or re.search(LOST_WORDS, words(error)):
        return True
    if isinstance(error, CalledProcessError) and (error.returncode < 0 or error.returncode in EXITS):
        return True
    for kind in type(error).__mro__:
        is_databases = kind.__name__ in ("OperationalError", "InterfaceError") and kind.__module__ != "sqlite3"
        if re.search(LOST, kind.__name__) or is_databases:
            return True
    try:
        holders = error, getattr(error, "response", None)
        return any(getattr(h, name, None) in GATEWAYS for h in holders for name in ("status_code", "status", "code"))
    except Exception:  # A property may raise anything.
        return False
