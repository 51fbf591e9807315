"""What the window and the `context` plugin say to each other."""

from typing import Final, Literal

from msgspec import Struct

SCOPES: Final = "logos:memory:"  # What the names of the sessions that hold memories begin with.
Kind = Literal["fact", "preference", "episode"]


class Entry(Struct, omit_defaults=True, gc=False):
    """A message, a reply or a result. Its address is `seq`, the event that holds it.

    Entries that cannot be parted, such as a reply and its calls' results, form a group and share the place `at`.
    """

    seq: int
    at: int
    role: str
    text: str
    name: str = ""  # Of the tool.
    copy: bool = False  # It only repeats other entries, so it is never searched.
    gap: list[int] = []  # Where a very long text lacks its middle: a start and an end.


Span = list[int]
"""Part of an entry: its seq, a start and an end. These are logged in place of copies, which erasing would miss."""


class Slice(Struct, omit_defaults=True):
    """The entries from `first` to `last`, which is its address."""

    first: int
    last: int
    gist: Span
    anchors: list[Span] = []
    hash: str = ""


class Choice(Struct, omit_defaults=True):
    """What matters now, most first. `ranking` is hybrid, full text, or partly hybrid while embeddings catch up."""

    passages: list[Span] = []
    slices: list[Slice] = []
    ranking: str = ""


class Outlook(Struct):
    """How a session's window stands. `key` changes whenever an index of the session has to start again."""

    key: str
    start: int  # The place of the first group that is in the window.
    limit: int  # Characters. A longer result is there only as a preview,
    squeeze: int  # and so may any entry be that is longer than this.
    hidden: list[list[int]]  # Ranges of seqs that must not come back.
    embeddings: bool


class Memory(Struct, omit_defaults=True):
    """Something known across sessions. It was learned from the event `seq` of `session`, or else added by hand."""

    id: str
    kind: Kind
    text: str
    time: float = 0.0
    session: str = ""
    seq: int = 0
    about: str = ""  # A newer memory about the same thing replaces this one.
    replaced_by: str = ""
    untrusted: bool = False  # It may quote outside text.


class Reminder(Struct, omit_defaults=True):
    """A memory as a model is told it."""

    id: str
    line: str
    untrusted: bool = False
