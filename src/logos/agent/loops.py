"""Loop detection: a step makes no progress if it did what a recent one did, and got the same back."""

from typing import Any, Final

from logos.kernel.session_log import SessionLog

MEMORY: Final = 4  # Steps, so cycles of up to three are caught.
LABELS: Final = frozenset({"label", "description", "reason", "explanation", "purpose"})


def repeats(log: SessionLog, steps: list[list[int]]) -> bool:
    """Whether the last step, a list of its results' seqs, repeats one of those before it."""
    last = steps[-1]
    return any(len(step) == len(last) and matches(log, step, last) for step in steps[:-1])


def matches(log: SessionLog, first: list[int], second: list[int]) -> bool:
    if len(first) == 1:
        return same(log, first[0], second[0])
    # Parallel calls end in any order, so they are compared in the order that they were made.
    first, second = (sorted(step, key=lambda seq: log.read(seq).data["call"]) for step in (first, second))
    return all(same(log, a, b) for a, b in zip(first, second, strict=True))


def same(log: SessionLog, first: int, second: int) -> bool:
    a, b = log.read(first), log.read(second)
    if a.content != b.content or a.data["name"] != b.data["name"]:
        return False
    return bool(essence(log.subject(first)["args"]) == essence(log.subject(second)["args"]))


def essence(args: Any) -> Any:
    """Arguments without those that only label the call, unless they are all it has."""
    if not isinstance(args, dict):
        return args
    return {key: value for key, value in args.items() if key not in LABELS} or args
