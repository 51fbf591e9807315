"""Limits on calls at once to a model. Teams take turns, so a busy one cannot starve the rest."""

from collections import Counter, defaultdict, deque
from typing import Generic, TypeVar

T = TypeVar("T")


class Turns(Generic[T]):
    def __init__(self) -> None:
        self._running: dict[T, str] = {}
        self._counts: Counter[str] = Counter()
        self._waiting: dict[T, tuple[str, str, int]] = {}
        self._lines: dict[str, dict[str, deque[T]]] = defaultdict(dict)  # By model, then by team in turn.

    def admit(self, call: T, model: str, team: str, limit: int) -> bool:
        """Whether the call may go now. If not, `leave` returns it when its turn comes."""
        if self._counts[model] >= limit or self._lines[model]:
            self._waiting[call] = model, team, limit
            self._lines[model].setdefault(team, deque()).append(call)
            return False
        self._run(call, model)
        return True

    def _run(self, call: T, model: str) -> None:
        self._running[call] = model
        self._counts[model] += 1

    def leave(self, call: T) -> list[T]:
        """Forget a call, running or waiting. Returns those that may go in its place."""
        if call in self._waiting:
            model, team, _ = self._waiting.pop(call)
            self._lines[model][team].remove(call)
            if not self._lines[model][team]:
                del self._lines[model][team]
        elif call in self._running:
            model = self._running.pop(call)
            self._counts[model] -= 1
        else:
            return []
        lines, admitted = self._lines[model], []
        while lines and self._counts[model] < self._waiting[lines[team := next(iter(lines))][0]][2]:
            line = lines.pop(team)
            admitted.append(line.popleft())
            del self._waiting[admitted[-1]]
            self._run(admitted[-1], model)
            if line:
                lines[team] = line
        return admitted
