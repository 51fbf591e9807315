"""Making the next request: fit it to the budget, bring in what matters, and log every move.

The `context` plugin is asked what matters. If it gives no answer, the request is made without.
"""

from hashlib import sha256
from typing import Any, Final, TypeVar

import msgspec
from msgspec.structs import replace

from logos.agent import eviction, memory, toolset, transcript
from logos.agent import layout as layouts
from logos.agent.eviction import NoRoom
from logos.agent.layout import Layout
from logos.agent.transcript import Hidden, Lens
from logos.agent.window import UNBOUNDED, Window
from logos.events.data import Data, Requested, extended
from logos.events.event import Type, is_erased
from logos.events.paging import Choice, Reminder, Span
from logos.events.values import CHARS_PER_TOKEN, canonical
from logos.kernel.builtins import CHOOSE, REMIND
from logos.kernel.session_log import SessionLog
from logos.kernel.state import OpenCall

T = TypeVar("T")

TOOLS_SHARE, NAMES_SHARE = 0.2, 0.1
BROUGHT_SHARE: Final = 0.08  # What one page-in may add, and so may the memories.
BROUGHT_CHARS: Final = 6000  # However large the window is.
SMALL_SHARE, SMALL_CHARS = 0.2, 800  # A small window gives more of itself, or no passage would fit.
NOTES: Final = ("ahead", "memory")
NOTE_CHARS: Final = 150  # A note's own words.
RESTORED_CHARS: Final = 500


class Waiting(Exception):
    """A call has been made, and the request has to wait for it."""


class Pager:
    """One try at the next request. It starts over when a call that it waited for has ended."""

    def __init__(self, log: SessionLog, window: Window, hidden: Hidden, turn: int, base: int, cause: int) -> None:
        self.log, self.window, self.hidden, self.turn, self.base, self.cause = log, window, hidden, turn, base, cause
        self.index, self.layout = log.index, layouts.load(log, window.layout)
        self.budget, self.ceiling = window.budget(log.index), window.ceiling(log.index)
        # The window in tokens, taken as characters, lets one result fill about a quarter of it.
        self.limit = self.budget // CHARS_PER_TOKEN * (self.budget < UNBOUNDED)
        self.digest, self.chars, self.has_preview = "", 0, False

    def request(self, data: Requested) -> str:
        """Log the request, or a call that it has to wait for. If it cannot be made to fit, say why."""
        try:
            self._prepare()
        except Waiting:
            return ""
        except NoRoom as error:
            return self._explain(error.args[0] // CHARS_PER_TOKEN)
        if self.window.heard:
            memory.learn(self.log, self.window)
        data = {"chars": self.chars, **data}
        data |= {"base": self.base} if self.base else {}
        data |= {"window": self.window.layout} if self.window.layout else {}
        self.log.request("model", "model", self.cause, {"hash": self.digest}, **data)
        return ""

    def _explain(self, tokens: int) -> str:
        if self.window.overflows:
            return f"{self.log.read(self.cause).content.get('error', '')} It cannot be made smaller.".strip()
        return (
            f"The instructions, tools and pins need about {tokens:,} tokens, and the window has "
            f"{self.budget // CHARS_PER_TOKEN:,}. Shorten them, restore a pin, or raise `tokens` under `[context]`."
        )

    def _prepare(self) -> None:
        window = self.window
        why = window.stale or ("tools" if (window.heard or not self.base) and self._lacks_tools() else "")
        self._measure(self._refreshed() if why else self.layout, extend=not why)
        if self.has_preview and not self.layout.recall:
            why = "preview"
            self._measure(replace(self._refreshed(), recall=True), extend=False)
        scope = memory.scope_of(self.log)
        expects_notes = window.heard and (self.layout.recall or scope is not None)
        is_full = (
            self.chars + self._allowance() * bool(expects_notes and not window.answers.keys() & NOTES) > self.ceiling
        )
        if not (is_full and self._make_room()) and why:
            self._log_layout(why)
        if scope is not None and (window.heard or window.forgot) and window.answers.get("memory") != 0:
            self._remember(scope)
        if window.heard and self.layout.recall and window.answers.get("ahead") != 0:
            self._page_in()

    def _make_room(self) -> bool:
        """Evict. Where that leaves no margin, the request may take the whole budget."""
        layout, why = self.layout, "overflow" if self.window.overflows else "full"
        try:
            self._evict(why)
        except NoRoom:
            self.layout, self.ceiling = layout, self.budget
            if self.chars <= self.budget:
                return False
            self._evict(why)
        return True

    def _lens(self) -> Lens:
        return self.layout.lens(self.hidden, self.index)

    def _measure(self, layout: Layout, extend: bool = True) -> None:
        log, self.layout, self.base = self.log, layout, self.base * extend
        if self.base:
            digest, chars = log.read(self.base).content["hash"], self.window.chars
            added = transcript.messages(log, self.base, log.state.seq, layout.lens((), self.index))
        else:
            digest, chars = transcript.seed(layout.request(self.index))
            added = layout.messages(log, log.state.seq, self.hidden, self.index)
        self.digest, more = transcript.extend(digest, added)
        self.chars, limit = chars + more, self.limit
        if not layout.recall and 0 < limit < more:
            self.has_preview = any(message.role == "tool" and len(message.text) > limit for message in added)

    def _refreshed(self) -> Layout:
        """The layout with what has changed since: the agent, pins, tools, an undo or an erasure."""
        log, window, index = self.log, self.window, self.index
        seq, lens = window.layout, Lens(self.hidden)
        while seq and lens.hides(seq):
            seq = min(layouts.load(log, seq).previous, seq - 1)
        old = layouts.load(log, seq)
        layout = replace(old, pins=sorted(window.pins), excluded=sorted(window.excluded), previous=seq)
        layout.limit = self.limit * (old.recall or self.has_preview)
        if window.erased > old.summary or any(seq < old.start for seq in {*window.excluded} - {*old.excluded}):
            layout.summary = 0  # It may say what has to go.
        restored = self._restored(old.start)
        layout.passages = restored + [span for span in old.passages if all(span[0] != new[0] for new in restored)]
        layout.tools = None
        if window.has_many_tools(index):
            wanted = [*window.wanted, *self._relevant_tools(), *(old.tools or ())]
            layout.tools = toolset.pick(index, wanted, int(TOOLS_SHARE * self.budget))
            layout.names_limit = int(NAMES_SHARE * self.budget)
        return layout

    def _restored(self, start: int) -> list[Span]:
        entries = [self.log.skim(seq) for seq in self.window.restored]
        most = self.limit or UNBOUNDED
        return [
            [entry.seq, at, at + RESTORED_CHARS]
            for entry in entries
            if layouts.place(self.log, entry) < start
            for at in range(0, min(transcript.length(self.log, entry), most), RESTORED_CHARS)
        ]

    def _relevant_tools(self) -> list[str]:
        question = self.window.question
        return toolset.search(self.index, self.log.read(question).content["text"]) if question else []

    def _lacks_tools(self) -> bool:
        if not self.window.has_many_tools(self.index):
            return False
        return self.layout.tools is None or not {*(self._refreshed().tools or ())} <= {*self.layout.tools}

    def _evict(self, why: str) -> None:
        log, window, before = self.log, self.window, self.chars
        asked = [seq for seq in (window.goal, self.turn, window.question) if seq]
        goals = [seq for seq in dict.fromkeys(asked) if log.read(seq).type == Type.MESSAGE_RECEIVED]
        self.layout = old = replace(self._refreshed(), goals=goals, limit=self.limit)
        plan = eviction.plan(log, old, self._lens(), self.ceiling, bool(window.heard))
        new, room = plan.layout, plan.room
        choice, summary = Choice(), old.summary
        if new.start > 1:
            last = [] if window.heard else [entry.seq for group in plan.kept[-1:] for entry in group.entries[:3]]
            need = "question" if window.heard else "step"
            choice = self._choose("evict", need, new, room.passages, last)
        if self.index.settings.context.summary and any(group.entries for group in plan.evicted):
            summary = self._summarise(old, new, int(room.summary)) or summary
        choice.passages[:0] = self._restored(new.start)
        self._measure(eviction.furnish(log, plan, self._lens(), choice, summary), extend=False)
        self._log_layout(why, before=before, **({"ranking": choice.ranking} if choice.ranking else {}))

    def _log_layout(self, why: str, **data: Any) -> None:
        laid: Data = msgspec.to_builtins(self.layout)
        self.log.log(Type.CONTEXT_PAGED, self.cause, extended(laid | {"why": why, "chars": self.chars}, data))

    def _answer(self, need: str, kind: type[T], tool: str, args: dict[str, Any], **data: Any) -> T | None:
        """The plugin's answer, or None if it has none. The first time, this asks for it and raises Waiting."""
        if need not in self.window.answers:
            self.log.request("service", tool, self.cause, {"args": args}, need=need, **data)
            raise Waiting
        seq = self.window.answers[need]
        try:
            return msgspec.convert(self.log.read(seq).content.get("value"), kind) if seq else None
        except msgspec.ValidationError:
            return None

    def _choose(self, need: str, purpose: str, layout: Layout, room: float, last: list[int]) -> Choice:
        window = self.window
        args = {
            "for": purpose,
            "about": [*(window.heard[-3:] or filter(None, [window.question])), *last],
            "kept": [*layout.pins, *(() if layout.goal_limit else layout.goals)],
            "shown": [*layout.passages, *window.shown] if need == "ahead" else [],
            "start": layout.start,
            "limit": min(layout.squeeze or UNBOUNDED, layout.limit or UNBOUNDED),
            "tokens": int(room) // CHARS_PER_TOKEN,
        }
        return self._answer(need, Choice, CHOOSE.name, args) or Choice()

    def _summarise(self, old: Layout, new: Layout, limit: int) -> int:
        """The reply that has the summary, or 0 if the model failed or said nothing."""
        log, index = self.log, self.index
        if "summary" not in self.window.answers:
            model = index.models.get(index.settings.context.summary)
            room = min(self.ceiling // 2, 2 * ((model and model.window) or UNBOUNDED))
            scope: Requested = {
                "need": "summary",
                "first": old.start,
                "start": new.start,
                "last": log.state.seq,
                "earlier": old.summary,
            }
            scope |= {"limit": limit, "room": room, "chars": room, "excluded": new.excluded}
            log.request("summary", "summary", self.cause, None, **scope)
            raise Waiting
        reply = log.read(self.window.answers["summary"])
        is_usable = reply.data["status"] == "ok" and not is_erased(reply) and reply.content["text"].strip()
        return reply.seq if is_usable else 0

    def _allowance(self) -> int:
        least = min(SMALL_SHARE * self.ceiling, SMALL_CHARS)
        return int(min(max(BROUGHT_SHARE * self.ceiling, least), BROUGHT_CHARS))

    def _room(self) -> int:
        return min(self._allowance(), self.ceiling - self.chars - NOTE_CHARS)

    def _page_in(self) -> None:
        choice = self._choose("ahead", "ahead", self.layout, self._room(), [])
        if spans := eviction.passages(self.log, choice.passages, self._lens(), self._room()):
            self.log.log(Type.CONTEXT_RECALLED, self.cause, {"passages": spans, "ranking": choice.ranking})
            self._measure(self.layout)

    def _remember(self, scope: dict[str, Any]) -> None:
        log, window = self.log, self.window
        args = {"about": window.question, "known": window.known, "start": self.layout.start, "chars": self._room()}
        found = self._answer("memory", list[Reminder], REMIND.name, args, scope=memory.name_of(scope))
        if taken := eviction.within(found or [], self._room(), lambda reminder: reminder.line):
            ids = sorted((reminder.id for reminder in taken), key=lambda id: (len(id), id))  # Oldest first.
            data: Data = {"of": window.answers["memory"], "memories": ids}
            log.log(
                Type.CONTEXT_REMEMBERED, self.cause, extended(data, {"untrusted": any(one.untrusted for one in taken)})
            )
            self._measure(self.layout)


def query_repeat(log: SessionLog, window: Window, call: OpenCall, hidden: Hidden) -> None:
    """Send back, once, a write that is the same as one that is paged out. The model may have forgotten it."""
    layout, args = layouts.load(log, window.layout), log.args(call)
    if "effects" not in log.memo:
        log.memo["effects"] = {likeness(**log.subject(seq, abridged=True)): seq for seq in layout.effects}
    seq, lens = log.memo["effects"].get(likeness(call.name, args)), layout.lens(hidden, log.index)
    if not seq or log.skim(seq).data["status"] != "ok" or not (line := layouts.effect_line(log, seq, lens)):
        return  # The gate asks a person about one whose outcome is unknown.
    # Of those that are sent back, the model has seen the last even if its whole step had to be paged out.
    since = min(layout.start, window.flagged or layout.start)
    for asked in log.between(since, window.request, {Type.CALL_REQUESTED}):
        if asked.data["name"] == call.name and asked.data["kind"] == "tool" and asked.content["args"] == args:
            return
    why = f"Not made, because you have made this very call before: {line}\nIf you mean to repeat it, call it again."
    log.refuse(call, "repeat", why, seq)


def likeness(tool: str, args: Any, **_: Any) -> bytes:
    return sha256(canonical([tool, args])).digest()
