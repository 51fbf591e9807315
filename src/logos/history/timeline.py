"""A session's events as lines that a person can read. The command line and the console both use it."""

import re
from collections.abc import Callable, Iterator
from typing import Any, Final, NamedTuple

from logos.events.data import Data
from logos.events.event import RESERVED, Event, Type
from logos.events.spec import INHERITED
from logos.events.values import CHARS_PER_TOKEN, as_text
from logos.history.text import arguments, brief, count, dollars, duration, moment
from logos.kernel.waits import BETWEEN_SESSIONS

COLOURS: Final = {
    **dict.fromkeys(("ok", "done", "allow", "approved", "answered"), "green"),
    **dict.fromkeys(("waiting", "ask", "revise", "unknown", "not_done", "escalated"), "yellow"),
    **dict.fromkeys(("failed", "error", "deny", "denied", "expired"), "red"),
    "running": "cyan",
}
VERDICTS: Final = {"allow": "allows it", "deny": "denies it", "ask": "asks a person", "revise": "sends it back"}
LOSSES: Final = {"never_ran": "never ran", "in_doubt": "was cut off", "unavailable": "is unavailable"}
ROLES: Final = {
    "undo": "undo of ",
    "probe": "probe of ",
    "settle": "settling of ",
    "rehearse": "dry run of ",
    "check": "check ",
    "critic": "check ",
}
MOVES: Final = (Type.CONTEXT_PINNED, Type.CONTEXT_EXCLUDED, Type.CONTEXT_RESTORED)
STAND_INS: Final = {"?": "[no such tool]"}  # A name that the model made up is logged only as content.
# Kinds of call that get no line, since the verdict or the step that follows from each has one.
UNTOLD: Final = ("check", "critic", "rehearse", "step", "service", "summary", "driver")

Fields = dict[str, Any]
Text = tuple[tuple[str, str], ...]  # Pieces, each with its style. The first is the headline.
Told = Iterator[tuple[str, str, Text]]  # Marks, their colours, and texts.


class Line(NamedTuple):
    seq: int
    mark: str
    colour: str
    text: Text


def styled(*pieces: str | tuple[str, str]) -> Text:
    return tuple((piece, "") if isinstance(piece, str) else piece for piece in pieces)


def added(data: Data) -> str:
    """What an approval adds to a budget."""
    amounts = data.get("raise", {}).items()
    return ", ".join(f"${sum:,.8g}" if limit == "usd" else f"{sum:,.12g} {unit(limit)}" for limit, sum in amounts)


def unit(limit: str) -> str:
    return "dollars" if limit == "usd" else f"calls to {limit[6:]}" if limit.startswith("calls.") else limit


def unreal(event: Event) -> str:
    """A word for a result that the tool or the model did not really give here."""
    if event.type != Type.CALL_FINISHED:
        return ""
    is_dry = event.data.get("kind") == "rehearse"
    return next((word for word in ("rehearsed", "recorded") if word in event.data), "dry run" * is_dry)


class Timeline:
    """`answers` tells the final answers too, and `full` shortens nothing and leaves no event out."""

    def __init__(self, *, answers: bool = False, full: bool = False) -> None:
        self._answers, self._full = answers, full
        self.calls: dict[int, str] = {}  # The open ones, by what to call them.
        self._counted: set[int] = set()  # A retry is no new step.
        self._flows: dict[int, Data] = {}  # Open ones, each named only once it does something.
        self._asked: set[tuple[int, str, str]] = set()
        self._speaker = 0
        self._quiet: set[int] = set()  # Calls and waits that sessions use among themselves.
        self.steps, self.tokens, self.usd, self.unpriced = 0, 0, 0.0, 0

    def tell(self, event: Event) -> list[Line]:
        teller: Callable[[Data, Fields], Told] | None = {
            Type.SESSION_CREATED: self._created,
            Type.SESSION_FORKED: self._forked,
            Type.SESSION_ERASED: self._erased,
            Type.AGENT_SET: self._agent,
            Type.TURN_RESUMED: self._resumed,
            Type.MESSAGE_RECEIVED: self._message,
            Type.MESSAGE_ADDED: self._note,
            Type.CALL_REQUESTED: self._requested,
            Type.CALL_MATCHED: self._matched,
            Type.CALL_STARTED: self._started,
            Type.CALL_REDIRECTED: self._redirected,
            Type.CALL_LOST: self._lost,
            Type.CALL_FINISHED: self._finished,
            Type.GATE_JUDGED: self._judged,
            Type.WAIT_OPENED: self._opened,
            Type.WAIT_CLOSED: self._closed,
            Type.CANCEL_REQUESTED: self._cancelled,
            Type.UNDO_REQUESTED: self._undoing,
            Type.TURN_ENDED: self._ended,
            Type.FLOW_REQUESTED: self._workflow,
            Type.FLOW_ENDED: self._flow_ended,
            Type.GRAPH_CHANGED: self._changed,
            Type.GRAPH_PROMOTED: self._promoted,
            Type.TIMER_SET: self._timer,
            Type.TIMER_FIRED: self._timer,
            Type.CHILD_STARTED: self._child,
            Type.CHILD_REPORTED: self._child,
            Type.BOARD_SEEN: self._seen,
            Type.BOARD_CONFLICTED: self._conflicted,
            Type.BOARD_RESOLVED: self._resolved,
            Type.FEEDBACK: self._feedback,
            Type.CONTEXT_PAGED: self._paged,
            Type.CONTEXT_RECALLED: self._recalled,
            Type.CONTEXT_REMEMBERED: self._recalled,
            **dict.fromkeys(MOVES, self._moved),
        }.get(event.type)
        self._session, self._seq, self._type = event.session, event.seq, event.type
        try:
            told = list(teller(event.data, event.content or {})) if teller else []
        except (LookupError, TypeError, ValueError, AttributeError):  # An import may have been edited.
            told = [("!", "red", styled(f"{event.type} is misshapen: {self._cut(event.data)}"))]
        if event.type.partition(".")[0] not in RESERVED:
            told = [("◆", "magenta", styled((event.type, "bold"), " ", self._cut(event.content)))]
        elif self._full and not told:
            told = [("·", "dim", styled((f"{event.type} {as_text(event.data)}", "dim")))]
        lines = [Line(0 if number else event.seq, *line) for number, line in enumerate(told)]
        return lines if self._full else [*self._introduce(event, bool(lines)), *lines]

    def _introduce(self, event: Event, is_told: bool) -> Iterator[Line]:
        """Most runs of most behaviors do nothing, and a line for each would bury the rest."""
        seq = event.cause or 0
        if event.type == Type.FLOW_STARTED and "workflow" not in event.data:
            self._flows[event.seq] = event.data
        elif is_told and seq in self._flows and seq != self._speaker:
            self._speaker, flow = seq, self._flows[seq]
            yield Line(0, "▸", "blue", styled((flow["name"], "blue"), (f" on event {flow['event']}", "dim")))
        if event.type == Type.FLOW_ENDED:
            self._flows.pop(seq, None)

    def _cut(self, value: Any, limit: int = 160) -> str:
        return as_text(value) if self._full else brief(value, limit)

    def _name(self, call: int) -> str:
        return self.calls.get(call, f"call {call}")

    def _created(self, data: Data, content: Fields) -> Told:
        yield "·", "dim", styled((f"session {self._session}", "dim"))

    def _forked(self, data: Data, content: Fields) -> Told:
        how = "live" if data["live"] else "a rehearsal: writes are dry runs, or ask first"
        yield "Y", "blue", styled((f"forked from {data['parent']}", "blue"), (f"  {how}", "dim"))

    def _erased(self, data: Data, content: Fields) -> Told:
        yield "·", "dim", styled(("content was erased", "dim"))

    def _resumed(self, data: Data, content: Fields) -> Told:
        yield "·", "dim", styled(("run again" if "turn" in data else "tried again", "dim"))

    def _agent(self, data: Data, content: Fields) -> Told:
        route = ", ".join(content.get("settings", {}).get("route", ()))
        tools = sum(len(p["manifest"].get("tools", ())) for p in content.get("plugins", ()) if not p.get("missing"))
        tools += sum("hidden" not in tool for tool in content.get("settings", {}).get("natives", ()))
        yield (
            "·",
            "dim",
            styled((" · ".join(filter(None, [f"agent {data['name']}", route, count(tools, "tool")])), "dim")),
        )

    def _message(self, data: Data, content: Fields) -> Told:
        images = f" [{attached(content['images'])}]" if "images" in content else ""
        yield "»", "bold blue", styled((self._cut(content.get("text", ""), 400), "bold"), (images, "dim"))

    def _note(self, data: Data, content: Fields) -> Told:
        yield "»", "dim", styled((f"to the model: {self._cut(content.get('text', ''), 400)}", "dim"))

    def _feedback(self, data: Data, content: Fields) -> Told:
        said = "[erased]" if "erased" in content else " · ".join(f"{k} {self._cut(v)}" for k, v in content.items())
        yield (
            "★",
            "magenta",
            styled(("feedback" + (f" on event {data['of']}" if "of" in data else ""), "bold"), " ", said),
        )

    def _paged(self, data: Data, content: Fields) -> Told:
        if "before" in data:
            sizes = f"from about {data['before'] // CHARS_PER_TOKEN:,} to {data['chars'] // CHARS_PER_TOKEN:,} tokens"
            yield "·", "dim", styled((f"paged the context {sizes}", "dim"))

    def _recalled(self, data: Data, content: Fields) -> Told:
        places = dict.fromkeys(f"@{span[0]}" for span in data.get("passages", ()))
        what = f"brought in {', '.join(places)}" if places else f"remembered {', '.join(data['memories'])}"
        yield "·", "dim", styled((self._cut(what), "dim"))

    def _moved(self, data: Data, content: Fields) -> Told:
        yield "·", "dim", styled((f"{self._type.removeprefix('context.')} @{data['of']}", "dim"))

    def _requested(self, data: Data, content: Fields) -> Told:
        kind, name = data["kind"], str(STAND_INS.get(data["name"], data["name"]))
        if kind == "driver":
            return
        if kind == "own" and not isinstance(data.get("caller"), int):
            self._quiet.add(self._seq)
            return
        self.calls[self._seq] = ROLES.get(kind, "") + name
        if kind in ("tool", "own"):
            args = arguments(content.get("args", {}), None if self._full else 80)
            yield "→", "cyan", styled((name, "bold cyan"), args if self._full else brief(args, 400))

    def _matched(self, data: Data, content: Fields) -> Told:
        if "same" in data and data["earlier"] != data["call"]:
            where = "" if data["session"] == self._session else f" of {data['session']}"
            yield "=", "yellow", styled((f"the same as event {data['earlier']}{where}, so it has that key", "yellow"))

    def _started(self, data: Data, content: Fields) -> Told:
        if "model" in data:
            self.steps += data["call"] not in self._counted
            self._counted.add(data["call"])
            if not self._name(data["call"]).startswith(ROLES["critic"]):
                self.calls[data["call"]] = data["model"]
        yield from ()

    def _redirected(self, data: Data, content: Fields) -> Told:
        if "edited" in data:
            yield (
                "→",
                "yellow",
                styled(f"{data['name']} was edited to ", self._cut(as_text(content.get("args", "")), 400)),
            )
        else:
            yield "→", "yellow", styled(f"{self._name(data['call'])} goes to ", (data["name"], "bold cyan"))
        self.calls[data["call"]] = data["name"]

    def _lost(self, data: Data, content: Fields) -> Told:
        if data["call"] not in self.calls and data.get("reason") != "interrupted":  # A driver's wait says the same.
            return
        what = f"{self.calls.get(data['call'], 'The work')} {LOSSES.get(data['outcome'], 'failed')}"
        yield "!", "yellow", styled((what, "yellow"), f"  {self._cut(content.get('error', ''), 400)}".rstrip())

    def _finished(self, data: Data, content: Fields) -> Told:
        kind, status, usage = data["kind"], data["status"], data.get("usage")
        name = self.calls.pop(data["call"], ROLES.get(kind, "") + data["name"])
        self._counted.discard(data["call"])
        took = [duration(data["seconds"])] if data.get("seconds", 0) >= 0.1 else []
        took += [word for word in ("rehearsed", "recorded") if word in data]
        if usage:
            self.tokens += usage["input"] + usage["output"]
            self.usd += usage.get("usd") or 0
            self.unpriced += usage.get("usd") is None
        if kind in UNTOLD or self._is_quiet(data["call"]):
            return
        if kind == "model" and (usage or "recorded" in data):
            facts = [data.get("model", name), *used(usage), *took]
            yield "●", "magenta", styled((" · ".join(facts), "dim"))
            if (text := content.get("text", "").strip()) and (self._answers or content.get("calls")):
                yield "", "", styled(text if self._answers else self._cut(text, 2000))
            return
        colour = COLOURS.get(status, "dim")
        outcome = "" if status == "ok" else status.replace("_", " ") + " "
        detail = content.get("error") or content.get("value")
        shown = "" if detail is None else self._cut(pictured(detail), 160 if status == "ok" else 400)
        yield (
            "←",
            colour,
            styled(
                (f"{name} ", colour), (outcome, f"bold {colour}"), (" · ".join(filter(None, [shown, *took])), "dim")
            ),
        )

    def _judged(self, data: Data, content: Fields) -> Told:
        by = re.sub(r"^inherited:\d+:", "rule:", data["by"]).replace(INHERITED, "").replace(":", " ", 1)
        action, by = data["action"], "repeat" if by.startswith("repeat ") else by
        sure = f" (confidence {data['confidence']:g})" if "confidence" in data else ""
        colour, why = COLOURS.get(action, ""), self._cut(content.get("why", ""), 400)
        asked = data["of"], by, why
        if action == "ask" and asked in self._asked and not self._full:  # The gate runs again after an approval.
            return
        if action == "ask":
            self._asked.add(asked)
        if by not in ("tool", "repeat"):  # Its wait says the same.
            yield "◇", colour, styled((f"{by} {VERDICTS.get(action, action)}{sure}", colour), why and f"  {why}")

    def _is_quiet(self, seq: int) -> bool:
        """It also forgets the seq, so ask only at the end of that call or wait."""
        is_quiet = seq in self._quiet
        self._quiet.discard(seq)
        return is_quiet

    def _opened(self, data: Data, content: Fields) -> Told:
        if data["kind"] in BETWEEN_SESSIONS or ("serves" in data and data["kind"] in ("timer", "event")):
            self._quiet.add(self._seq)  # Its call says the same.
            return
        yield (
            "?",
            "yellow",
            styled((f"w{self._seq} {data['kind']}  ", "yellow"), self._cut(content.get("why", ""), 400)),
        )

    def _closed(self, data: Data, content: Fields) -> Told:
        if self._is_quiet(data["wait"]):
            return
        outcome, colour = data["outcome"].replace("_", " "), COLOURS.get(data["outcome"], "dim")
        by = (f" by {content['by']}" if "by" in content else "") + ", in its assignee's place" * ("override" in data)
        by += ", with an edit" * ("args" in content and "erased" not in content)
        by += f", adding {added(data)}" if "raise" in data else ""
        said = "".join(f"  {self._cut(content[key], 400)}" for key in ("value", "note") if key in content)
        yield "◇", colour, styled((f"w{data['wait']} {outcome}{by}", colour), said)

    def _cancelled(self, data: Data, content: Fields) -> Told:
        yield "!", "yellow", styled(("cancelled" + (f" by {content['by']}" if "by" in content else ""), "yellow"))

    def _undoing(self, data: Data, content: Fields) -> Told:
        yield "«", "bold blue", styled((f"undo to event {data['to']}" if data["to"] else "undo everything", "bold"))

    def _ended(self, data: Data, content: Fields) -> Told:
        if self._answers and data["status"] == "failed":
            yield "■", "red", styled(("the turn failed  ", "red"), self._cut(content.get("error", ""), 400))

    def _workflow(self, data: Data, content: Fields) -> Told:
        yield "»", "bold blue", styled((data["name"], "bold"), self._cut(arguments(content.get("args", {})), 400))

    def _flow_ended(self, data: Data, content: Fields) -> Told:
        if data["status"] == "failed" and (self._full or data["flow"] in self._flows):  # Else its turn says it.
            yield "■", "red", styled((f"{data['name']} failed  ", "red"), self._cut(content.get("error", ""), 400))
        elif self._answers and "value" in content:
            yield "■", "green", styled((f"{data['name']} returned  ", "green"), self._cut(content["value"], 400))

    def _changed(self, data: Data, content: Fields) -> Told:
        mark, colour = ("-", "red") if "removed" in data else ("+", "green") if "new" in data else ("~", "yellow")
        what = "" if "source" in data else f" {data['type']}"
        fields = self._cut(content["data"]) if content.get("data") else ""
        yield mark, colour, styled(data["id"], (f"{what} v{data['version']} {fields}".rstrip(), "dim"))

    def _promoted(self, data: Data, content: Fields) -> Told:
        yield "«", "bold blue", styled(f"{count(data['changes'], 'change')} promoted from {data['fork']}")

    def _timer(self, data: Data, content: Fields) -> Told:
        what = "fired" if "due" in data else "cleared" if data["until"] is None else f"set for {moment(data['until'])}"
        yield "◷", "blue", styled((f"timer {data['name']} {what}", "" if "due" in data else "dim"))
        if "session" in data:
            yield "", "", styled((f"its run is the session {data['session']}", "dim"))

    def _child(self, data: Data, content: Fields) -> Told:
        status = data.get("status", "")
        what = f"has ended: {status}" if status else "is being undone" if "undo" in data else "is at work"
        yield "↳", COLOURS.get(status, "cyan"), styled((f"session {data['session']} {what}", "dim"))

    def _seen(self, data: Data, content: Fields) -> Told:
        if data.get("changed"):
            yield (
                "≈",
                "yellow",
                styled((f"sync ({data['reason']}): {count(data['changed'], 'fact')} changed", "yellow")),
            )

    def _conflicted(self, data: Data, content: Fields) -> Told:
        yield "!", "yellow", styled((f"claims on {data['key']} collide", "yellow"))
        for claim in content.get("claims", ()):
            yield "", "", styled((f"{claim['by']}: ", "dim"), self._cut(claim["value"]))

    def _resolved(self, data: Data, content: Fields) -> Told:
        yield "◇", "green", styled(f"of the claims in event {data['conflict']}, the {data['by']} kept: {data['kept']}")


def used(usage: Fields | None) -> list[str]:
    """What one step of a model took."""
    if not usage:
        return []
    about = "~" if usage.get("estimated") else ""
    cached = f" ({usage['cached']:,} cached)" if usage.get("cached") else ""
    cost = [dollars(usage["usd"])] if usage.get("usd") else []
    return [f"{about}{usage['input']:,} in{cached}, {about}{usage['output']:,} out", *cost]


def attached(stored: list[dict[str, Any]]) -> str:
    names = [brief(str(one["name"]), 60) for one in stored if "name" in one]
    return ", ".join([*names, *[count(len(stored) - len(names), "image")] * (len(stored) > len(names))])


def pictured(value: Any) -> Any:
    """A result with a word in place of each image."""
    if isinstance(value, list):
        return [pictured(item) for item in value]
    return f"[{value['media_type']}]" if isinstance(value, dict) and {"media_type", "data"} <= value.keys() else value
