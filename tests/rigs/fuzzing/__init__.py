"""Inputs for the parsers that Logos has of its own. Each target runs in a folder of its own.

An input is a sample with a few changes to its bytes or to its JSON, and comes from its seed alone. A target may accept
it or refuse it with a LogosError. Anything else is a find, and belongs in a test once it is mended.
"""

import contextlib
import importlib
import itertools
import json
import random
import time
import traceback

from logos import LogosError

# Each is a context manager in this package. It gives its samples, and a function that tries one input.
TARGETS = {
    "plugin": "frames.plugin",
    "letters": "frames.letters",
    "receipts": "frames.receipts",
    "chats": "imports.chats",
    "exports": "imports.exports",
    "resealed": "imports.resealed",
    "tables": "files.tables",
    "values": "files.values",
    "config": "files.config",
    "servers": "files.servers",
}
ODD_VALUES = [
    *(None, True, False, 0, -1, 1.5, 2**32, 2**63, -(2**63) - 1, 10**400, 1e308, float("nan"), float("inf")),
    *("", " ", "\0", "\ud800", "é\u202e\x1b[2J", "a" * 5000, "../..", "~", "logos:x", "{0}%s", "call.finished"),
    *([], {}, [[]], [None], {"": None}, {"type": "image"}, {"erased": True}, {"$ref": "#"}),
]
ODD_BYTES = [
    *(b"\0", b"\xff", b"\xef\xbb\xbf", b"\xff\xfe", b"\xed\xa0\x80", b"\r", b"\n", b"\r\n", b"\t", b'"', b"'", b"\\"),
    *(b",", b";", b"{", b"}", b"[", b"]", b"=", b"[" * 3000, b"9" * 5000, b"1e999", b"\\ud800", b"null", b"\x1f\x8b"),
]


def change_bytes(data, chance):
    at = chance.randrange(len(data) + 1)
    end = min(len(data), at + chance.choice((1, 1, 4, 40)))
    middle = chance.choice((b"", data[at:end] * 2, chance.randbytes(1), *chance.sample(ODD_BYTES, 2), None))
    return data[:at] if middle is None else data[:at] + middle + data[chance.choice((at, end)) :]


def places(value):
    for key in list(value if isinstance(value, dict) else range(len(value))):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def change_value(text, chance):
    root = [json.loads(text)]
    found = list(places(root))
    (holder, key), (other, at) = chance.choice(found), chance.choice(found)
    if holder is not root and chance.random() < 0.25:
        del holder[key]
    else:
        holder[key] = json.loads(json.dumps(other[at])) if chance.random() < 0.25 else chance.choice(ODD_VALUES)
    return json.dumps(root[0]).encode()


def change_json(data, chance):
    """Change one value of a JSON text, or of one of its lines. Anything else has its bytes changed."""
    with contextlib.suppress(ValueError, RecursionError):
        return change_value(data, chance) + b"\n" * data.endswith(b"\n")
    lines = data.split(b"\n")
    with contextlib.suppress(ValueError, RecursionError):
        at = chance.randrange(len(lines))
        return b"\n".join([*lines[:at], change_value(lines[at], chance), *lines[at + 1 :]])
    return change_bytes(data, chance)


def make(samples, seed):
    chance = random.Random(seed)
    data = chance.choice(samples)
    for _ in range(chance.choice((1, 1, 1, 2, 4))):
        data = chance.choice((change_json, change_json, change_bytes))(data, chance)
    return data


def fuzz(target, seeds, seconds=float("inf")):
    """How many inputs were tried and how many refused, and a seed for each place that something else came from."""
    module, name = TARGETS[target].split(".")
    tried, refused, finds = 0, 0, {}
    with getattr(importlib.import_module(f"rigs.fuzzing.{module}"), name)() as (samples, attempt):
        deadline = time.monotonic() + seconds
        for seed in itertools.takewhile(lambda _: time.monotonic() < deadline, seeds):
            tried += 1
            try:
                attempt(data := make(samples, seed))
            except LogosError:
                refused += 1
            except Exception as error:
                where = traceback.extract_tb(error.__traceback__)[-1]
                story = f"seed {seed}: {data!r:.300}\n{''.join(traceback.format_exception(error, limit=-3)):.2000}"
                finds.setdefault((type(error), where.filename, where.lineno), story)
    return tried, refused, list(finds.values())
