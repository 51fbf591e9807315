"""What a turn has asked for so far. Code that runs again claims each call, in whatever order it gets to them."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Final

from logos.events.event import Event, Type, is_erased
from logos.events.values import canonical, whole_numbers
from logos.kernel.matching import quoted
from logos.session import Session
from logos.workflows.steps import is_denied

TYPES: Final = (Type.CALL_REQUESTED, Type.CALL_FINISHED, Type.MESSAGE_ADDED)
LONGEST_PAUSE: Final = 600.0
GIVEN_UP: Final = ("cancelled", "superseded")


@dataclass(eq=False)
class Recorded:
    request: Event
    result: Event | None = None
    is_void: bool = False  # It is made anew, and need not be asked for.
    is_optional: bool = False

    @property
    def scope(self) -> int:
        """What the calls that its function makes are `within`."""
        return self.request.data.get("again", self.request.seq)


def identity(kind: str, name: str, content: dict[str, Any], prompt: str) -> bytes:
    """Equal for two calls that ask for the same."""
    return sha256(canonical(whole_numbers([kind, name, content["args"], content.get("key"), prompt]))).digest()


def spelled(name: str, content: dict[str, Any], prompt: str) -> str:
    key = f" with the key {content['key']!r}" if "key" in content else ""
    after = f" after the message {quoted(prompt)}" if prompt else ""
    return f"{name}({quoted(content['args']) if content['args'] else ''}){key}{after}"


class Record:
    def __init__(self, session: Session, turn: int) -> None:
        self._session = session
        self.outcome: Event | None = None  # The result of the turn's last driver.
        self.calls: dict[int, Recorded] = {}  # By their request, while they are open.
        self._unclaimed: dict[int, dict[bytes, list[Recorded]]] = defaultdict(dict)  # By scope, then by identity.
        self._due: dict[int, dict[Recorded, None]] = defaultdict(dict)  # Those that the code has to ask for.
        self.instructions: dict[int, str] = {}  # The last that were logged, by scope.
        latest: dict[int, Recorded] = {}
        for event in session.between(turn, session.state.seq, TYPES):
            data = event.data
            if data.get("caller") != turn:
                pass
            elif event.type == Type.MESSAGE_ADDED:
                self.instructions[data.get("within", 0)] = event.content.get("text", "")
            elif event.type == Type.CALL_REQUESTED:
                self.outcome = None
                if data["kind"] != "driver":
                    made = self.calls[event.seq] = Recorded(event)
                    latest[made.scope] = made
            elif data["kind"] != "driver":
                made = self.calls.pop(data["call"])
                made.result, made.is_void = event, data["status"] in GIVEN_UP
            else:
                self.outcome = event
                if data["status"] == "error":
                    self._take_back(list(latest.values()), event.content.get("fatal", ()))
        asked = max((made.request.seq for made in latest.values()), default=0)
        for made in latest.values():
            if not self.outcome and (result := made.result) and result.seq > asked and result.data["kind"] != "tool":
                # The run was cut off just as a step failed, and perhaps by the same cause.
                made.is_void |= result.data["status"] == "error"
            self._add(made)
            if not (made.is_void or made.is_optional):
                self._due[made.request.data.get("within", 0)][made] = None

    def _take_back(self, made: list[Recorded], fatal: list[int]) -> None:
        """A turn that failed tries again what it failed on, unless a person denied that or a write has followed it."""
        asked = max((one.request.seq for one in made), default=0)
        written = max((one.request.seq for one in made if one.request.data.get("effect", "read") != "read"), default=0)
        for one in made:
            if (result := one.result) and result.data["status"] != "ok" and not is_denied(self._session, result):
                one.is_void |= result.seq > asked or (result.seq in fatal and result.seq > written)
                for later in made if one.is_void else ():
                    later.is_optional |= later.request.seq > result.seq

    def _prompt(self, made: Recorded) -> str:
        said = made.request.data.get("said")
        return str(self._session.read(said).content["text"]) if said else ""

    def _add(self, made: Recorded) -> None:
        data, content = made.request.data, made.request.content
        like = identity(data["kind"], data["name"], content, self._prompt(made))
        self._unclaimed[data.get("within", 0)].setdefault(like, []).append(made)

    def release(self, made: Recorded) -> None:
        """Its asker has gone without the result, so whoever asks for the same joins it."""
        made.is_optional = True
        self._add(made)

    def claim(self, scope: int, like: bytes, place: str, is_lenient: bool) -> Recorded | None:
        """The earliest such call that was made from the same `place` in the code, or if lenient, from anywhere."""
        alike = self._unclaimed[scope].get(like, [])
        others = (one for one in alike if is_lenient or one.is_optional or one.is_void)
        if made := next((one for one in alike if one.request.content.get("place", "") == place), next(others, None)):
            alike.remove(made)
            self._due[scope].pop(made, None)
        return made

    def skip(self, scope: int, keys: Collection[str]) -> None:
        """The code has the results with these keys, and so all that had ended before one of those was asked for."""
        due = self._due[scope]
        kept = {one for one in due if one.result and one.request.content.get("key") in keys}
        last = max((one.request.seq for one in kept if one.request.data["kind"] != "value"), default=0)
        for one in [one for one in due if one in kept or (one.result and one.result.seq < last)]:
            del due[one]

    @property
    def is_settled(self) -> bool:
        """Whether the code may end here. From a checkpoint at its very end it asks for nothing."""
        return all(one.result and "checkpointed" in one.request.data for one in self._due[0])

    def missing(self, scope: int, name: str = "") -> Recorded | None:
        """A call that the code has yet to ask for again, by preference one with this name."""
        due = self._due.get(scope, ())
        return next((one for one in due if not name or one.request.data["name"] == name), next(iter(due), None))

    @property
    def is_over(self) -> bool:
        return self.outcome is not None

    @property
    def ended(self) -> int | None:
        """The event that ended a turn which is over."""
        ends = (
            self._session.between(self.outcome.seq, self._session.state.seq, {Type.TURN_ENDED}) if self.outcome else []
        )
        return ends[0].seq if ends else None

    def pause_before(self, made: Recorded) -> float:
        """For how long the log was silent before the code first asked for this."""
        seq, time = made.request.seq, made.request.time
        before = [event.time for event in self._session.between(max(1, seq - 8), seq, None) if event.time < time]
        return min(time - max(before, default=time), LONGEST_PAUSE)

    def recount(self, made: Recorded) -> str:
        request = made.request
        told = "erased" if is_erased(request) else spelled(request.data["name"], request.content, self._prompt(made))
        return f"event {request.seq} was {told}"
