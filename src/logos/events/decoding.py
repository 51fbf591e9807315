"""From bytes to text, for every file that people hand over: any encoding, byte order mark and line ends."""

from collections.abc import Iterator
from typing import Final

from logos.events.errors import UsageError

BOM: Final = "\ufeff"
WESTERN: Final = "cp1252"
WIDE: Final = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")


def encoding_of(raw: bytes) -> str | None:
    """None if the bytes are not text. The encoding keeps a byte order mark as a character, and the mark is believed."""
    if marked := next((name for name in WIDE if raw.startswith(BOM.encode(name))), None):
        return marked
    for encoding in guesses(raw):
        try:
            text = raw.decode(encoding)
        except UnicodeError:
            continue
        # Valid UTF-8 is text even with a stray NUL. Any bytes at all are valid in some code page.
        if text.count("\0") <= (len(text) // 50 if encoding == "utf-8" else 0):
            return encoding
    return None


def guesses(raw: bytes) -> Iterator[str]:
    yield "utf-8"
    from charset_normalizer import from_bytes

    # A few accents fit a dozen code pages equally well, and Western Windows is by far the commonest.
    if len(raw) < 16 or from_bytes(raw, cp_isolation=[WESTERN]):
        yield WESTERN
    yield from (match.encoding for match in from_bytes(raw))


def text_of(raw: bytes, what: str) -> str:
    """What the file would hold if it had been saved plainly. `what` names it in an error."""
    encoding = encoding_of(raw)
    if not (encoding or "").startswith("utf") and is_damaged_utf8(raw):
        encoding = "utf-8"  # A code page would garble all the rest, for the sake of a few stray bytes.
    if encoding is None:
        raise UsageError(f"{what} is not text. Unpack it, or save it as UTF-8.")
    if not encoding.startswith(("utf", WESTERN)):  # On a line or two, such a guess is often wrong.
        raise UsageError(f"{what} is not UTF-8, and its code page is in doubt ({encoding}?). Save it as UTF-8.")
    try:
        return plain(raw.decode(encoding).removeprefix(BOM))
    except UnicodeDecodeError as error:
        line = plain(raw[: error.start].decode(encoding, "replace")).count("\n") + 1
        raise UsageError(f"Line {line} of {what} is not {encoding.upper()}, as the rest is. Correct it.") from None


def is_damaged_utf8(raw: bytes) -> bool:
    valid = raw.decode(errors="ignore")
    stray_bytes = len(raw) - len(valid.encode())
    return 0 < stray_bytes <= len(valid) - len(valid.encode("ascii", "ignore"))


def plain(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
