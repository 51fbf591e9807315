"""Eviction: a batch that leaves the window about half full, so that many requests can extend it."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Final, NamedTuple, TypeVar

from msgspec.structs import replace

from logos.agent import layout as layouts
from logos.agent import transcript
from logos.agent.layout import Layout
from logos.agent.transcript import Group, Lens
from logos.events.event import Event, Type
from logos.events.paging import Choice, Span
from logos.events.values import encode
from logos.kernel.session_log import SessionLog

T = TypeVar("T")


class Shares(NamedTuple):
    """Of the room that instructions, tools, pins and goals leave."""

    recent: float
    passages: float
    effects: float = 0.07
    table: float = 0.05
    summary: float = 0.08


AT_WORK: Final = Shares(recent=0.3, passages=0.08)
AT_QUESTION: Final = Shares(recent=0.15, passages=0.3)  # What is relevant counts for more than what is recent.
GOALS_SHARE: Final = 0.5
LAST_SHARE: Final = 0.9  # What the model has not seen yet may take this much before it is cut short.
HEADING_CHARS: Final = 400  # The notes' fixed words.
SMALLEST_SQUEEZE: Final = 64
EFFECTS: Final = 64


class NoRoom(Exception):
    """Even what may never be paged out does not fit."""


class Plan(NamedTuple):
    """A layout that fits and needs no plugin, what it evicts, and the characters that each kind of note may add."""

    layout: Layout
    evicted: list[Group]
    kept: list[Group]
    room: Shares


def plan(log: SessionLog, layout: Layout, lens: Lens, ceiling: int, is_question: bool) -> Plan:
    index, now, before = log.index, log.state.seq, layout.start
    lens = lens._replace(evicted=now, squeeze=0)
    groups = transcript.groups(log, layout.start, now, lens)
    unseen = count_unseen(groups)
    layout = replace(layout, recall=True, evicted=now, squeeze=0, passages=[], slices=[], effects_shown=0)
    fixed = transcript.seed(layout.request(index))[1] + transcript.size(transcript.opening(index)) + HEADING_CHARS

    def kept(layout: Layout) -> int:
        return transcript.size(layout.kept(log, lens).values())

    room = ceiling - fixed - kept(replace(layout, start=now + 1, goals=[]))
    if room < HEADING_CHARS:
        raise NoRoom(ceiling - room + HEADING_CHARS)

    def limit_goals(start: int) -> tuple[Layout, int]:
        trial, size = replace(layout, start=start, goal_limit=0), kept(replace(layout, start=start, goals=[]))
        while (extra := kept(trial) - size) > GOALS_SHARE * room:
            limit = trial.goal_limit // 2 or int(GOALS_SHARE * room)
            if limit < SMALLEST_SQUEEZE:
                break
            trial = replace(trial, goal_limit=limit)
        if extra > room:  # A request without its task would be worse than none.
            raise NoRoom(ceiling - room + extra)
        return trial, room - extra

    cut, shares = len(groups) - unseen, AT_QUESTION if is_question else AT_WORK
    layout, free = limit_goals(groups[cut].at if unseen else now + 1)
    used = sum(transcript.size(group.messages) for group in groups[cut:])
    squeeze = int(LAST_SHARE * free) - HEADING_CHARS
    while used > LAST_SHARE * free and squeeze >= SMALLEST_SQUEEZE:
        layout = replace(layout, squeeze=squeeze)
        squeezed = lens._replace(squeeze=squeeze)
        used = transcript.size(transcript.messages(log, layout.start, now, squeezed))
        used += transcript.size(layout.kept(log, squeezed).values()) - kept(layout)  # A pin is never cut.
        squeeze = squeeze * 2 // 3
    if used > LAST_SHARE * free:
        (layout, free), cut, used = limit_goals(now + 1), len(groups), 0
        layout = replace(layout, squeeze=0)
    elif not layout.squeeze:
        while cut and used + (more := transcript.size(groups[cut - 1].messages)) <= shares.recent * free:
            cut, used = cut - 1, used + more
        layout = replace(layout, start=groups[cut].at) if groups else layout
    if groups and not cut:
        layout = replace(layout, start=before)
    scale = min(free, (free - used) / sum(shares[1:]))
    layout = replace(layout, effects=effects_out(log, layout, lens, before))
    if is_question and log.format > 1:  # An older session must still replay as it ran.
        has_summary = index.settings.context.summary or layout.summary
        spare = shares.effects * (not layout.effects) + shares.summary * (not has_summary)
        shares = shares._replace(passages=shares.passages + spare)
    return Plan(layout, groups[:cut], groups[cut:], Shares(*(int(share * scale) for share in shares)))


def count_unseen(groups: list[Group]) -> int:
    """The last group, and before it the results that a message followed."""
    for count, group in enumerate(reversed(groups[-4:]), 1):
        if group.messages and group.messages[0].role == "assistant":
            return count if group.messages[0].calls else 1
    return min(1, len(groups))


def effects_out(log: SessionLog, layout: Layout, lens: Lens, before: int) -> list[int]:
    """The effects that are paged out. The busiest tool's give way first, so that a rare one stays in view."""
    results = [log.skim(seq) for seq in layout.effects]
    finished = log.between(before, log.state.seq, {Type.CALL_FINISHED}, abridged=True)
    results += [e for e in finished if is_effect(e, layout.start, lens)]
    newest, counts = [], Counter[str]()
    for result in reversed({result.seq: result for result in results}.values()):
        counts[result.data["name"]] += 1
        newest.append((counts[result.data["name"]], -result.seq))
    return [-seq for _, seq in reversed(sorted(newest)[:EFFECTS])]


def is_effect(result: Event, start: int, lens: Lens) -> bool:
    data = result.data
    is_own = data["kind"] == "tool" and "caller" not in data and data["call"] < start and not lens.hides(data["call"])
    return is_own and "effect" in data and data["status"] in ("ok", "unknown")


def furnish(log: SessionLog, plan: Plan, lens: Lens, choice: Choice, summary: int) -> Layout:
    """Fill the plan's room. Each part is measured here, so no plugin or model can make a request too large."""
    layout, room = plan.layout, plan.room
    effects = within(layout.effects[::-1], room.effects, lambda seq: layouts.effect_line(log, seq, lens), stop=True)
    limit = int(room.summary)
    if summary:
        text = log.read(summary).content["text"].strip()
        while limit > 0 and len(encode(text[:limit])) > room.summary + 2:
            limit = limit * 3 // 4
    return replace(
        layout,
        effects_shown=len(effects),
        slices=within(choice.slices, room.table, lambda slice: layouts.slice_line(log, slice, lens)),
        passages=passages(log, choice.passages, lens, room.passages),
        summary=summary,
        summary_limit=limit if summary else 0,
    )


def passages(log: SessionLog, spans: list[Span], lens: Lens, room: float) -> list[Span]:
    def line(span: Span) -> str:
        text = transcript.piece(log, span, lens) if len(span) == 3 and 0 < span[0] <= log.state.seq else ""
        return text and f"{transcript.label(log.skim(span[0]))} ...{text}"

    return within(spans, room, line)


def within(wanted: Sequence[T], room: float, line: Callable[[T], str], stop: bool = False) -> list[T]:
    """Those whose lines fit, in order. With `stop`, none is passed over."""
    taken = []
    for one in wanted:
        text = line(one)
        if (size := len(encode(text))) <= room and (text or stop):
            taken.append(one)
            room -= size
        elif stop:
            break
    return taken
