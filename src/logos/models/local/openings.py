"""Keeps the model's state after an agent's fixed opening on disk, so that a new process need not read it."""

import contextlib
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from logos import system
from logos.models.local.engine import Decoder

KEPT = 3  # Each takes about 350 MB with the default model.


def place(decoder: Decoder, tokens: Sequence[int]) -> Path:
    digest = hashlib.sha256(np.array(tokens, np.int64).tobytes()).hexdigest()
    return decoder.engine.folder / "openings" / f"{digest[:32]}.npy"


def recall(decoder: Decoder, tokens: Sequence[int]) -> None:
    """Put the decoder just after `tokens`, if that state was kept."""
    if decoder.known(tokens) >= len(tokens) - 1:
        return
    path = place(decoder, tokens)
    try:
        decoder.restore(tokens, np.load(path, mmap_mode="r"))
        os.utime(path)
    except OSError:
        pass
    except (ValueError, EOFError):  # Damaged. It will be made again.
        with contextlib.suppress(OSError):
            path.unlink()


def keep(decoder: Decoder, tokens: Sequence[int]) -> None:
    """Store the state after `tokens`, which the decoder has read. A full disk only costs the next start time."""
    path = place(decoder, tokens)
    if path.exists():
        return
    draft = path.with_suffix(f".{os.getpid()}")
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, exist_ok=True)  # The state reveals the agent's instructions.
        for old in sorted(path.parent.iterdir(), key=os.path.getmtime, reverse=True)[KEPT - 1 :]:
            old.unlink()
        try:
            with draft.open("wb") as file:
                np.save(file, decoder.state(len(tokens)))
                file.flush()
                system.sync(file.fileno())
            draft.rename(path)
        finally:
            draft.unlink(missing_ok=True)
