"""A conversation as the pager sees it."""

from msgspec import Struct


class Item(Struct, omit_defaults=True, gc=False):
    """A message, a reply or a result. Its address is `seq`, the event that holds it.

    Items that cannot be parted, such as a reply and its calls' results, form a group and share the place `at`.
    """

    seq: int
    at: int
    role: str
    text: str
    name: str = ""  # Of the tool.
    copy: bool = False  # It only repeats other items, so it is never searched.


Span = list[int]
"""Part of an item: its seq, a start and an end. These are logged in place of copies, which erasing would miss."""


class Slice(Struct, omit_defaults=True):
    """The items from `first` to `last`, which is its address."""

    first: int
    last: int
    gist: Span
    anchors: list[Span] = []
    hash: str = ""
