"""Erasure: content goes, its digest stays in the chain, and an event says which."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

from logos.agent.memory import essence
from logos.events.errors import LogosError, UsageError
from logos.events.event import KIN, Event, Input, Type, has_erased, is_erased
from logos.events.paging import SCOPES, Memory
from logos.events.scopes import covers
from logos.events.spec import Spec
from logos.history import evaluations, quotes, reading
from logos.history.matcher import Matcher, censored
from logos.kernel.agent_index import AgentIndex
from logos.kernel.builtins import REMIND
from logos.session import OWN_ID, has_imported_id, load
from logos.store import Store, Summary


class Erased(Struct):
    """`events` counts what was erased in each session. `remaining` says where a copy could not be reached."""

    events: dict[str, int] = {}
    remaining: list[str] = []
    notes: list[str] = []
    dry_run: bool = False


def erase(
    store: Store, name: str | None, text: str | None, vars: dict[str, Any], by: str | None, now: float, dry_run: bool
) -> Erased:
    if name is None and text is None and not vars:
        raise UsageError("Say what to erase: a session, the sessions with some vars, a text, or a text in those.")
    if name is not None:
        reading.head(store, name)
        if text is None and name.startswith(reading.PLUGINS):
            raise UsageError(f"{name} says which plugins an agent has, so it stays. See `logos plugins remove`.")
    erasure = Erasure(store, None if text is None else Matcher(text))
    erasure.found.dry_run = dry_run
    # Looking is slow and needs no lock. Only what has been logged since is looked at under one.
    erasure.look(name, vars)
    if not dry_run:
        with store.transaction():
            erasure.look(name, vars)
            erasure.commit(by, now)
        erasure.found.remaining += store.scrub()
    return erasure.report()


def forget(store: Store, scope: str, one: Memory, by: str | None, now: float) -> None:
    """Erase a memory, each write that said the same, and the reminders of it. Its source stays."""
    erasure = Erasure(store, None)
    with store.transaction():
        erasure.look_for(scope, one)
        erasure.commit(by, now)
    store.scrub()


def relatives(store: Store, name: str) -> list[str]:
    """A session, its children and its board, every fork of these, and so on."""
    forks = defaultdict(list)
    for other in reading.everything(store):
        for parent in reading.parents(store, other):
            forks[parent].append(other)
    found = reading.family(store, name)
    for member in found:
        found += [kin for fork in forks.pop(member, ()) for kin in reading.family(store, fork) if kin not in found]
    return found


class Erasure:
    def __init__(self, store: Store, matcher: Matcher | None) -> None:
        self._store, self._matcher, self.found = store, matcher, Erased()
        self._doomed: dict[str, set[int]] = defaultdict(set)  # By the session that holds them.
        self._looked: dict[str, int] = {}
        self._memories: dict[tuple[str, str], str] = {}  # The texts of those that go, by their scope and id.
        self._vars: dict[str, dict[str, Any]] = {}  # Of those scopes.
        self._reminded: dict[str, int] = {}
        self._scope: set[str] = set()
        self._quotes: set[str] = set()
        self._elsewhere: dict[str, None] = {}
        self._is_everywhere = False
        self._only: set[str] | None = None  # Nothing is said of any other session, since it may be another tenant's.

    def look(self, name: str | None, vars: dict[str, Any]) -> None:
        store = self._store
        names = reading.everything(store)
        scope, self._is_everywhere = self._scope, name is None and not vars
        self._only = set(reading.having(store, vars)) if vars else None
        if name and self._hides(name):
            raise UsageError(f"{name} does not have those vars. Nothing was erased.")
        scope |= set(relatives(store, name) if name else names if self._only is None else self._only)
        # Boards and memories have no agent, and hold what members and turns gave them.
        shared = {row.name for row in store.sessions(inner=True) if not row.agent}
        if self._matcher:  # What a fork has inherited can only be erased where it is held.
            scope |= {ancestor for member in scope for ancestor, _ in self._ancestors(member)}
        for other in sorted(names, key=shared.__contains__):  # What is cited comes before what cites it.
            if (self._matcher and not self._hides(other)) or other in scope or other in shared:
                self.look_through(other, other in shared)
        self._look_for_reminders()
        if name and not self._matcher:
            self._look_for_quotes()
            self._look_for_copies(name, names)

    def _hides(self, name: str) -> bool:
        return self._only is not None and name not in self._only and name not in self._scope

    def look_through(self, name: str, is_shared: bool) -> None:
        first = max(self._looked.get(name, 0), reading.inherited(self._store, name)) + 1
        for event in reading.walk(self._store, name, first):
            self._looked[name] = event.seq
            self._consider(event, is_shared)

    def _look_for_quotes(self) -> None:
        store = self._store
        for event in quotes.quoting(store, self._scope, self._quotes):
            if event.content is not None and event.seq > reading.inherited(store, event.session):
                self._doomed[event.session].add(event.seq)

    def _look_for_copies(self, name: str, names: list[str]) -> None:
        """Where a session that is erased whole lives on, outside its relatives."""
        store = self._store
        if lineage := store.lineage(name):
            self._note(f"Events 1 to {lineage[1]} are those of {lineage[0]}. Erase that session to remove them.")
        if KIN in name:
            self._note(f"Its task and its result are also in {name.rpartition(KIN)[0]}.")
        # A fork that was imported before its parent, or an export under another name, holds the same events anew.
        own = reading.inherited(store, name) + 1
        hashes = [event.hash for event in store.sealed(name, own, own)]
        for other in names if hashes else ():
            if other not in self._scope and [event.hash for event in store.sealed(other, own, own)] == hashes:
                self._remains(f"The session {other} has a copy of its events, through an import. Erase that too.")

    def look_for(self, scope: str, one: Memory) -> None:
        for event in reading.walk(self._store, scope, 1, {Type.CALL_REQUESTED, Type.GRAPH_CHANGED}):
            is_said = essence((event.content or {}).get("args", {}).get("text", "")) == essence(one.text)
            if is_said or event.data.get("id") == one.id:
                self._doom(event)
        self._look_for_reminders()

    def _look_for_reminders(self) -> None:
        store = self._store
        for other in reading.everything(store) if self._memories else ():
            first, self._reminded[other] = self._reminded.get(other, reading.inherited(store, other)), store.head(other)
            for event in reading.walk(store, other, first + 1, {Type.CALL_FINISHED}):
                if self._recalls(event):
                    self._doomed[other].add(event.seq)

    def _ancestors(self, name: str) -> Iterable[tuple[str, int]]:
        while lineage := self._store.lineage(name):
            yield lineage
            name = lineage[0]

    def _note(self, note: str) -> None:
        if note not in self.found.notes:
            self.found.notes.append(note)

    def _remains(self, where: str) -> None:
        self._elsewhere[where] = None

    def _consider(self, event: Event, is_shared: bool) -> None:
        name, matcher = event.session, self._matcher
        has_content = event.content is not None and not is_erased(event)
        if self._hides(name) and not (is_shared and self._derives(event)):
            return
        if matcher and matcher.is_in(event.data):
            self._remains(f"Event {event.seq} of {name} has it in an id or a name, which the chain fixes.")
        if matcher and has_content and event.type == Type.AGENT_SET and matcher.is_in(censored(event.content, matcher)):
            self._remains(f"The agent of {name} has it in a number or a field's name. Only `prune` removes that.")
        if matcher and is_shared and event.data.get("from") in self._scope and not name.startswith(SCOPES):
            self._scope.add(name)  # A board that one of ours has used.
        if is_shared and self._derives(event):
            self._doom(event)
        elif matcher is None:
            if name in self._scope and has_content and not is_plain_agent(event):
                self._doom(event)
        elif has_content and matcher.is_in_content(event):
            if name.startswith(reading.PLUGINS):
                self._remains(f"A plugin was added with it, in {name}.")
            elif name in self._scope or is_reminder(event):
                self._doom(event)
            else:
                self._remains(f"The session {name} has it too. Erase it there, or everywhere.")

    def _derives(self, event: Event) -> bool:
        """Whether a board or a memory made this of something that goes."""
        name, data = event.session, event.data
        if "cites" in data and event.type == Type.CALL_REQUESTED:
            source, first, last = data["cites"]
            return any(first <= seq <= last for seq in self._doomed.get(source, ()))
        if name.startswith(SCOPES) and event.type == Type.GRAPH_CHANGED and "new" not in data:
            return (name, data["id"]) in self._memories  # Replacing another's memory does not make it ours.
        if self._matcher and not name.startswith(SCOPES):
            return False
        return (data.get("from") in self._scope and not self._matcher) or event.cause in self._doomed[name]

    def _doom(self, event: Event) -> None:
        self._doomed[event.session].add(event.seq)
        if not self._matcher and isinstance(event.content, dict) and "args" in event.content:
            self._quotes.add(quotes.quote(event.content["args"]))
        if event.session.startswith(SCOPES) and event.type == Type.GRAPH_CHANGED and event.content:
            self._memories[event.session, event.data["id"]] = event.content["data"].get("text", "")
            self._vars[event.session] = self._store.vars(event.session)

    def _recalls(self, event: Event) -> bool:
        """Whether a memory that goes was brought to mind here. Another scope may have its own in the same words."""
        lines = [one["line"] for one in event.content["value"]] if is_reminder(event) and not is_erased(event) else []
        scopes = {scope for (scope, _), text in self._memories.items() if text and any(text in one for one in lines)}
        return any(may_recall(self._store.vars(event.session), self._vars[scope]) for scope in scopes)

    def _plan(self) -> dict[str, list[int]]:
        """What each session loses, its inherited events included."""
        plan = {}
        for name in reading.everything(self._store):
            seqs, last = set(self._doomed.get(name, ())), self._store.head(name)
            for ancestor, at in self._ancestors(name):
                last = min(last, at)
                seqs |= {seq for seq in self._doomed.get(ancestor, ()) if seq <= last}
            if seqs:
                later = reading.walk(self._store, name, min(seqs))
                lost = (e for e in later if e.content is not None and (e.seq in seqs or is_derived(e)))
                plan[name] = [event.seq for event in lost if not is_erased(event)]
        return {name: seqs for name, seqs in plan.items() if seqs}

    def commit(self, by: str | None, now: float) -> None:
        store, plan = self._store, self._plan()
        for name in {*plan, *self._scope}:
            waiting = (input.content for _, input in store.inbox(name) if input.content is not None)
            if any(self._matcher is None or self._matcher.is_in(content) for content in waiting):
                raise busy(name)
        for name in {member[:at] for member in self._scope for at, mark in enumerate(member) if mark == KIN}:
            news = (input.content["text"] for _, input in store.inbox(name) if input.type == Type.MESSAGE_ADDED)
            if any(quote in text for text in news for quote in self._quotes):
                raise busy(name)
        sessions = {name: load(store, name) for name in plan}
        agents = {name: s.read(s.state.spec).content for name, s in sessions.items() if s.state.spec in plan[name]}
        vars = {name: s.vars for name, s in sessions.items() if s.state.vars in plan[name] and s.vars}
        for name, seqs in plan.items():
            store.erase(name, seqs)
        for name, seqs in plan.items():
            self._record(name, seqs, agents.get(name), vars.get(name), by, now)
        self.found.events = {name: len(seqs) for name, seqs in plan.items()}
        evaluations.remove(store, self._evaluated(plan))

    def _evaluated(self, plan: dict[str, list[int]]) -> list[str]:
        """What evaluations made of it goes whole, since a model may have said it in other words."""
        store, matcher = self._store, self._matcher
        found = evaluations.made_of(
            store, {*plan, *(() if matcher else self._scope)}, self._recalls if self._memories else None
        )
        if matcher:
            holding = evaluations.made_of(store, (), lambda e: e.content is not None and matcher.is_in_content(e))
            ours = {*found, *(holding if self._is_everywhere else evaluations.made_of(store, self._scope))}
            found += [name for name in holding if name in ours]
            for name in (name for name in holding if name not in ours and self._only is None):
                self._remains(f"The evaluation {evaluations.name_of(name)} has it too. Erase it everywhere.")
        for name in dict.fromkeys(map(evaluations.name_of, found)):
            self._note(f"What the evaluation {name} made of it goes too.")
        return found

    def _record(self, name: str, seqs: list[int], agent: Any, vars: Any, by: str | None, now: float) -> None:
        store = self._store
        session = load(store, name)
        if session.in_flight or store.inbox(name) or not (lease := store.claim(name)):
            raise busy(name)
        if lease.seq != self._looked.get(name, session.state.seq):  # On a shared store, others write meanwhile.
            raise busy(name)
        session.now, was_due = now, session.wake_at
        content = {"by": by} if by and not (self._matcher and self._matcher.is_in(by)) else None
        before, is_foreign = len(session.state.calls), 0 < session.state.spec <= store.imported(name)
        if agent:
            session.adopt(self._successor(name, agent))
        if vars and self._matcher:
            session.accept(Input(Type.SESSION_VARS, {}, {"vars": self._matcher.redact_all(vars)}))
        if vars:
            self._note(f"Vars of {name} are gone, so a rule or a check that needs one of those will deny.")
        session.accept(Input(Type.SESSION_ERASED, {"events": spans(seqs)}, content))
        if dropped := before - len(session.state.calls):
            self._note(f"{name} had {dropped} waiting call(s) that depended on it. They were dropped: resume it.")
        stalled = any(wait.kind == "capability" for wait in session.state.waits.values())
        wake_at = None if is_foreign else now if dropped else was_due
        summary = Summary(session.state.agent, session.status, wake_at, stalled, session.has_intents)
        store.commit(lease, session.fresh, summary, snapshot=session.snapshot(), release=True)
        for delivery in session.outbox:
            store.deliver(delivery)
        if is_foreign:
            if not (has_imported_id(store, session) or store.has_key(name, OWN_ID)):
                store.remember(name, OWN_ID)
            store.distrust(name)

    def _successor(self, name: str, agent: Any) -> AgentIndex:
        """A session cannot go on without its agent, so that is logged again without the text."""
        try:
            index = AgentIndex(msgspec.convert(censored(agent, self._matcher), Spec))
        except msgspec.ValidationError:
            problem = f"The text is part of how the agent of {name} is defined, and it could not go on without."
            raise UsageError(f"{problem} Give a longer text. Nothing was erased.") from None
        self._note("An agent's definition was erased too. If your own file still has it, the next turn logs it again.")
        return index

    def report(self) -> Erased:
        found, matcher = self.found, self._matcher
        if found.dry_run:
            plan = self._plan()
            found.events = {name: len(seqs) for name, seqs in plan.items()}
            self._evaluated(plan)
        found.remaining += self._elsewhere
        if matcher:
            named = (name for name in reading.everything(self._store) if matcher.is_in(name) and not self._hides(name))
            found.remaining += [f"The name of the session {name} has it. Only `prune` removes that." for name in named]
        else:
            if any(name.startswith(SCOPES) for name in found.events.keys() - self._scope):
                self._note("Its memory's scope is still named by its vars. Erase those everywhere by their text.")
            for name in found.events.keys() - self._scope - {name for name in found.events if name.startswith(SCOPES)}:
                self._note(f"What was made of it in {name}, or read from there, may stay. Erase that by its text.")
        return found


def is_derived(event: Event) -> bool:
    """A request's hash could confirm a guess at anything before it, and a summary may say that in other words."""
    kind = event.data.get("kind")
    return (event.type, kind) in ((Type.CALL_REQUESTED, "model"), (Type.CALL_FINISHED, "summary"))


def is_plain_agent(event: Event) -> bool:
    return event.type == Type.AGENT_SET and censored(event.content, None) == event.content


def is_reminder(event: Event) -> bool:
    data = event.data
    return event.type == Type.CALL_FINISHED and (data["name"], data["status"]) == (REMIND.name, "ok")


def may_recall(vars: dict[str, Any], scope: dict[str, Any]) -> bool:
    return has_erased([vars, scope]) or (covers(scope, vars) if scope else not vars)


def busy(name: str) -> LogosError:
    return LogosError(f"{name} is at work. Let it finish, or resume or cancel it, and try again. Nothing was erased.")


def spans(seqs: list[int]) -> list[list[int]]:
    """Runs of consecutive numbers, each as its first and its last."""
    runs = (list(run) for _, run in itertools.groupby(enumerate(seqs), lambda pair: pair[1] - pair[0]))
    return [[run[0][1], run[-1][1]] for run in runs]
