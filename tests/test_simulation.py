"""A sample of the simulation, and proof that it can fail: each rule of the protocol is taken out in turn."""

import functools
import inspect
import sys
import textwrap

import pytest
from rigs.simulation import simulate

from logos.kernel import budget, effects, gate, handoffs, intents, matching
from logos.kernel.session_log import SessionLog
from logos.runtime.worker import Worker
from logos.store.reading import Reading
from logos.store.sharing import Sharing
from logos.store.sqlite import SqliteStore
from logos.tools import receipts
from logos.tools.invocation import Invocation

RULES = {  # Where each is, its words, and what is put in their place.
    "closing voids a blank receipt": (receipts, "close", "os.ftruncate(fd, 1)", "pass"),
    "a locked receipt is running": (receipts, "close", "if locked or", "if"),
    "a live process group is running": (receipts, "close", "is_alive(group, since)", "False"),
    "an earlier boot's receipt is in doubt": (receipts, "close", "not name.startswith(boot())", "False"),
    "a host refuses an earlier boot's receipt": (receipts.Receipt, "begin", "not name.startswith(boot())", "False"),
    "a host runs only on a blank receipt": (receipts.Receipt, "begin", ".st_size == 0", ".st_size >= 0"),
    "a replaced owner cannot commit": (SqliteStore, "commit", "raise Fenced", "Fenced"),
    "NOT_DONE is believed only once a request has had time": (intents, "probe", "log.now < deadline", "False"),
    "the same call is another attempt": (matching, "is_relevant", "return is_wanted", "return False"),
    "a rewording waits for a person": (matching, "may_be_reworded", "is_lost(known) and", "False and"),
    "a tree shares what is unsettled": (Reading, "_intents", "in sorted(rows)", "in []"),
    "a fork asks before it repeats": (matching, "repeated", "if other != root", "if False"),
    "an attempt outlasts its threads": (Invocation, "lingers", "self.offspring.is_active()", "False"),
    "undo names a child's effects": (effects, "below", "yield from recount(child, undos[-1])", "pass"),
    "a rule counts over its tree": (gate, "examine", "policy.needs_calls(known, now)", "False"),
    "a copy has keys of its own": (Worker, "_take", "take_up_import(self.store, session)", "pass"),
    "an attempt that never ran may be a repeat": (matching, "has_done_nothing", " and has_run)", ")"),
    "an inverse has the edited arguments": (SessionLog, "finish", 'data.get("args", call.args)', "call.seq"),
    "an undo goes back across a hand-off": (handoffs, "go_back", "not is_ours(log, seq)", "False"),
    "a call must fit its tenant's budget": (budget, "shortfall", "sharing and log.is_sharing", "False"),
    "a throttle has only so many slots": (Sharing, "_ticket", "< claim.size", "<= claim.size"),
}
# Where the search for a failing seed begins. These only save time: a change that spoils one makes the search longer.
FIRST = 264, 9, 10, 39, 160, 264, 0, 4, 10, 58, 58, 5, 9, 14, 241, 11, 652, 500, 500, 500, 500
SEEDS = dict(zip(RULES, FIRST, strict=True))
passing = functools.cache(simulate)  # With every rule in place.


def remove(monkeypatch, rule):
    owner, name, words, instead = RULES[rule]
    function = getattr(owner, name)
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(words) == 1, "the rule has been reworded"
    made = {}
    exec(source.replace(words, instead), vars(sys.modules[function.__module__]), made)
    monkeypatch.setattr(owner, name, made[name])


def first_failure(first):
    for seed in range(first, first + 500):
        try:
            simulate(seed)
        except AssertionError as error:
            return seed, str(error)
    pytest.fail("Every seed passed.")


def test_the_promises_hold_through_crashes_freezes_lost_frames_and_reboots():
    events = [event for seed in (*range(6), 9, 10, *list(SEEDS.values())[-4:]) for event in passing(seed)]
    assert {"in_doubt", "never_ran"} <= {event.data.get("outcome") for event in events}
    assert {"agent.handed", "call.redirected", "gate.exceeded"} <= {event.type for event in events}


@pytest.mark.parametrize("seed", [1246, 1799, 2276])  # A late settlement, a rival's, and a rival that gives up.
def test_a_write_that_several_calls_have_a_result_for_is_reversed_once(seed):
    assert any(event.data.get("kind") == "undo" for event in passing(seed))


def test_a_seed_always_gives_the_same_log():
    assert simulate(1) == passing(1) != passing(2)


def test_a_seed_that_fails_does_so_again(monkeypatch):
    remove(monkeypatch, rule := "the same call is another attempt")
    seed, message = first_failure(SEEDS[rule])
    with pytest.raises(AssertionError) as again:
        simulate(seed)
    assert str(again.value).split("/")[0] == message.split("/")[0]  # A path would have its temporary folder.


@pytest.mark.parametrize("rule", RULES)
def test_without_any_one_rule_it_fails_and_names_a_seed_that_passes_with_it(monkeypatch, rule):
    with monkeypatch.context() as patch:
        remove(patch, rule)
        seed, message = first_failure(SEEDS[rule])
        print(message)
        assert message.startswith(f"seed {seed}: ")
    passing(seed)
