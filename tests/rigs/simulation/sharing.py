"""What must hold of all that a tenant's sessions share: a budget, and the slots of throttles."""

from collections import Counter

from logos.events.event import KIN, Type, root_of
from logos.history import reading
from logos.kernel.agent_index import limits
from logos.kernel.budget import total_key
from logos.session import load


def within_budget(world):
    """By what the model and the bank were asked, whatever the log says."""
    used = Counter((world.people.tenants[root], name) for root, name, _ in world.served)
    for budget in world.indexes["agent"].shared:
        for (tenant, name), count in used.items():
            allowed = limits(budget).get(name, count) + world.people.raised[tenant, name]
            assert count <= allowed, f"{tenant} passed its budget for {name}"


def attempts(world):
    """Each attempt at a model or a tool, as its request, its start, the event that ended it, and when it paused."""
    store = world.reader
    for name in reading.everything(store):
        events, started, paused = store.read(name), {}, {}
        for event in events[max(reading.inherited(store, name), world.people.copied.get(name, 0)) :]:
            call = event.data.get("call")
            if event.type == Type.CALL_STARTED and events[call - 1].data["kind"] in ("model", "tool"):
                started[call] = event
            elif event.type == Type.WAIT_OPENED and event.data["of"] in started:
                paused[started[event.data["of"]].seq] = event.time
            elif event.type in (Type.CALL_LOST, Type.CALL_FINISHED) and (start := started.pop(call, None)):
                yield name, events[call - 1], start, event, paused.get(start.seq, event.time)


def at_rest(world):
    made = list(attempts(world))
    for budget in world.indexes["agent"].shared:
        totals_add_up(world, budget, made)
    for throttle in world.indexes["agent"].settings.throttles:
        if throttle.concurrency:
            never_more_at_once(world, throttle, made)
    held = world.reader._query("SELECT session FROM slots WHERE session != ''")
    assert not held, f"{held[0][0]} is at rest, and still has a slot"


def totals_add_up(world, budget, made):
    spent, counted = Counter(), set()
    for name, request, start, end, _ in made:
        tenant, is_model = world.people.tenants[root_of(name)], request.data["kind"] == "model"
        spent[tenant, "steps" if is_model else f"calls.{request.data['name']}"] += (name, request.seq) not in counted
        counted.add((name, request.seq))
        if usage := end.data.get("usage"):
            spent[tenant, "tokens"] += usage["input"] + usage["output"]
        elif is_model and end.data.get("outcome") in ("in_doubt", "raised"):
            spent[tenant, "tokens"] += start.data["tokens"]
    for root in world.people.roots():
        session, tenant = load(world.reader, root), world.people.tenants[root]
        for name in limits(budget):
            stored, logged = world.reader.total(total_key(session, budget, name)), spent[tenant, name]
            assert stored == logged, f"the total of {tenant}'s {name} is {stored:g}, and its logs add up to {logged}"


def never_more_at_once(world, throttle, made):
    """An attempt whose worker let the lease run out has lost its slot, as has a turn that waits for a person."""
    is_turn, spans = not (throttle.tool or throttle.model), []
    for name, request, start, end, paused in made:
        is_model, holder = request.data["kind"] == "model", (name, 0 if is_turn else request.seq)
        if KIN not in name if is_turn else is_model if throttle.model else request.data["name"] == throttle.tool:
            lapses = [time for *whose, time in world.lapses if tuple(whose) == holder and time >= start.time]
            until = min([paused if is_turn else end.time, *lapses])
            spans.append((throttle.by and world.people.tenants[root_of(name)], holder, start.time, until))
    for tenant, holder, now, until in spans:
        at_once = {other for whose, other, start, end in spans if whose == tenant and start <= now < min(end, until)}
        assert len(at_once) <= throttle.concurrency, f"{holder} began while {sorted(at_once - {holder})} had the slot"
