"""What must hold. Effects are counted in the bank's ledger."""

import asyncio
from collections import Counter
from operator import attrgetter

from logos.agent import transcript
from logos.events.event import KIN, Type, is_erased
from logos.history import reading, replay
from logos.kernel import effects, relatives
from logos.session import load
from rigs.simulation import sharing
from rigs.simulation.agents import MOST
from rigs.simulation.bank import ASKED

PARTS = attrgetter("state", "talk", "flows", "team", "sync", "driven")  # What a snapshot holds.


def always(world):
    bank, approved = world.bank, world.people.approved
    assert ASKED not in bank.heard, "the bank was given arguments that a person had changed"
    sharing.within_budget(world)
    orders, in_tree, in_family = {}, Counter(), Counter()
    for payment in bank.payments:
        key, tool, order, memo, root = payment
        assert orders.setdefault(key, order) == order, f"two orders share the key {key}"
        assert bank.paid(key) <= 1 + approved[order], f"two effects share the key {key}"
        if not bank.reversed[key]:  # To a fork, a payment in other words is another payment.
            in_tree[order, root] += 1
            in_family[order, tool == "named" or memo] += 1
    for key, count in bank.reversed.items():
        assert count <= min(1, bank.paid(key)), f"{key} was reversed more often than it happened"
    for (order, _), count in (*in_tree.items(), *in_family.items()):
        assert count <= 1 + approved[order], f"{order} took effect twice, and nobody had approved that"
    for (root, tool), count in Counter((payment.root, payment.tool) for payment in bank.payments).items():
        most = MOST.get(tool, count) * (world.people.turns[root] if tool == "probed" else 1)
        assert count <= most, f"{root} passed its limit on {tool}"


def standing(world):
    return {payment.key for payment in world.bank.payments if not world.bank.reversed[payment.key]}


def named(session, found):
    return list(effects.resolve(session, list(found), relatives.family(session)))


def dry_runs(world):
    keys = set()
    for root in world.people.roots():
        session = load(world.reader, root)
        keys |= {effect.key for effect in named(session, effects.foresee(session, 0, lambda _: None))}
    assert standing(world) <= keys, f"{min(standing(world) - keys)} stands, and a dry run does not name it"


def at_rest(world):
    """After everything has been undone."""
    store, keys = world.reader, set()
    for root in world.people.roots():
        session = load(store, root)
        ended = store.read(root, 1, None, [Type.UNDO_FINISHED])[-1]
        for effect in named(session, effects.recount(session, ended)):
            assert effect.group != "undone" or world.bank.reversed[effect.key], f"{effect.key} was not undone"
            assert "no longer has" not in effect.remark.get("error", ""), f"{effect.key} went to the wrong agent"
            keys |= {effect.key} if effect.group != "undone" else set()
    assert standing(world) <= keys, f"{min(standing(world) - keys)} stands, and undo does not name it"
    for name in reading.everything(store):
        log(world, name)
    sharing.at_rest(world)


def log(world, name):
    bank, store = world.bank, world.reader
    events, whole = store.read(name), load(store, name)
    assert [event.seq for event in events] == list(range(1, len(events) + 1)), "the log has a gap"
    results = [event for event in events if event.type == Type.CALL_FINISHED]
    requests = [event for event in events if event.type == Type.CALL_REQUESTED]
    assert sorted(e.data["call"] for e in results) == [e.seq for e in requests], "not one result per call"
    assert PARTS(whole) == PARTS(whole.load(name, whole.reader)), "the snapshot differs from the fold"
    for event in results:
        data = event.data
        if data["kind"] == "undo" and data["name"] != "helper" and data["status"] != "unknown":
            key = whole.state.key_of(events[data["of"] - 1])
            assert bank.reversed[key] or data["status"] != "ok", f"{key} is logged as reversed, which is untrue"
        elif data["kind"] == "tool" and data["name"] != "helper" and "attempt" in data:
            key = whole.state.key_of(event)
            if data["status"] == "ok" and not is_erased(event):
                assert event.content["value"] == key, f"{key} was given another call's result"
            if data["name"] != "look" and data["status"] != "unknown":
                assert bool(bank.paid(key)) == (data["status"] == "ok"), f"{key} is logged untruly as {data['status']}"
    never_wakes(name, events)
    erased = store.latest(name, "erased", len(events))
    for event in (e for e in requests if e.seq > erased and (name, e.content and e.content.get("hash")) in world.seen):
        request, messages = whole.context(event.seq)
        assert messages == world.seen[name, event.content["hash"]], "the rebuilt context is not what was sent"
        assert transcript.extend(transcript.seed(request)[0], messages)[0] == event.content["hash"]
    if name not in world.people.copied:  # A copy's decisions were made under its original's name.
        asyncio.run(replay.replay(store, name, None, found := replay.Replay(name)))
        assert found.identical, str(found)


def never_wakes(name, events):
    """A child's report is a message only while a turn is waiting for it."""
    is_idle = True
    for event in events:
        if event.type in (Type.TURN_ENDED, Type.UNDO_FINISHED):
            is_idle = True
        elif event.type in (Type.MESSAGE_RECEIVED, Type.TURN_RESUMED):
            assert KIN in name or not (is_idle and "claims" in event.data), f"an undo woke the model of {name}"
            is_idle = False
