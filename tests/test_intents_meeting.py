"""One intent, one effect, where features meet: failed children, resumes, imports, erasures and two people at once."""

import asyncio
import socket
import subprocess
import threading

import pytest
from bank import do, insisting, obeying, pay, post, task
from support import eventually
from test_intents import kinds, team, then

from logos import NOT_DONE, Agent, Call, Conflict, ModelError, Rule, Runtime, ToolCall, ToolError, tool, workflow
from logos.testing import TestRuntime
from logos.tools.failures import belies_refusal, is_lost_reply

pytestmark = pytest.mark.anyio

ONCE = [Rule(name="one", when="tool == 'pay' && calls.pay >= 1", then="deny")]


def listed(result):
    return {group: [effect["tool"] for effect in effects] for group, effects in result.undo.items() if effects}


async def export(rt, *names):
    return "".join([page async for page in rt.history.export(*names)]).encode()


def failing(when):
    async def flaky(messages):
        if when(messages):
            raise ModelError("401")
        return await obeying(messages)

    return flaky


async def test_a_rule_counts_in_a_child_that_a_person_sets_to_work_again(bank):
    down = [True]
    helper = Agent("helper", model=failing(lambda _: down), tools=[bank.tool()])
    async with TestRuntime() as rt:
        await rt.run(Agent(model=obeying, agents=[helper], policy=ONCE), do(task(pay("A"), pay("B"))), session="s")
        [child] = await rt.sessions(parent="s")
        down.clear()
        await rt.resume(child.session)
        await then(rt.send(child.session, do(pay("C"), pay("D"))))
    assert bank.orders == ["A"]


async def test_a_resumed_workflow_asks_before_repeating_what_its_failed_child_paid(bank):
    down = [True]
    helper = Agent("helper", model=failing(lambda told: down and told[-1].role == "tool"), tools=[bank.tool()])

    @workflow(agents=[helper])
    async def flow(ctx):
        return await ctx.call("helper", {"task": do(pay())})

    async with TestRuntime() as rt:
        assert (await rt.run(flow, {}, session="s")).status == "failed"
        down.clear()
        [wait] = (await rt.resume("s")).waits
        assert "This is a repeat" in wait.why and bank.orders == ["A7"]
        assert (await rt.history.replay("s")).identical


async def test_what_a_cancelled_child_paid_is_not_paid_again_unasked(ledger):
    @tool(isolation="process")
    async def pay(order: str, call: Call) -> str:
        ledger.add(call.key)
        return await asyncio.sleep(600, "paid")

    pay.probe(lambda call: "paid" if call.key in ledger.lines else NOT_DONE)
    asked = do(task(ToolCall("pay", {"order": "A7"})))
    async with Runtime() as rt:
        await rt.start(team(pay), asked, session="s")
        await eventually(lambda: ledger.lines)
        await rt.cancel("s")
        assert kinds(await then(rt.send("s", asked))) == ["approval"] and len(ledger.lines) == 1


@pytest.mark.parametrize("verdict", [{"done": "paid by hand"}, {"not_done": True}])
async def test_a_workflow_whose_write_raised_goes_on_once_that_is_settled(bank, verdict):
    bank.faults, paying = ["reset" if "done" in verdict else "dropped"], bank.tool()

    @workflow(tools=[paying])
    async def flow(ctx):
        return await ctx.call(paying, {"order": "A7"})

    async with TestRuntime() as rt:
        assert (await rt.run(flow, {}, session="s")).status == "failed"
        await then(rt.settle("s", **verdict))
        assert (await rt.resume("s")).output == verdict.get("done", "paid A7")
        assert bank.orders == ["A7"] and (await rt.history.replay("s")).identical


async def test_a_refusal_by_one_server_does_not_excuse_a_reset_by_the_next(bank):
    bank.faults = ["reset"]

    @tool(name="pay")
    def paying(order: str, call: Call) -> str:
        try:
            return post(f"http://127.0.0.1:{closed.getsockname()[1]}/pay")
        except OSError:
            try:
                return post(f"{bank.url}/pay", order=order, key=call.key)
            except OSError as error:
                raise ToolError("The bank is unreachable.") from error

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        async with TestRuntime() as rt:
            assert kinds(await rt.run(Agent(model=insisting(pay(), pay()), tools=[paying]), "go")) == ["approval"]
    assert bank.orders == ["A7"]


@pytest.mark.parametrize(
    ("error", "is_lost"),
    [
        (subprocess.CalledProcessError(28, "curl"), True),
        (subprocess.CalledProcessError(1, "pay", stderr="Connection reset by peer"), True),
        (RuntimeError("bank said 504 Gateway Timeout"), True),
        (ToolError("HTTPConnectionPool(host='bank'): Read timed out."), True),
        (subprocess.CalledProcessError(22, "curl"), False),
        (ValueError("timeout must be positive"), False),
        (ToolError("Order 504 is closed."), False),
    ],
)
def test_a_lost_reply_is_known_by_its_words_and_its_exit_status_too(error, is_lost):
    assert is_lost_reply(error) == is_lost
    assert not isinstance(error, ToolError) or belies_refusal(error) == is_lost


def in_a_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    raise ToolError("The bank is taking long.")


def in_a_pool(work):
    from multiprocessing.pool import ThreadPool

    with ThreadPool(1) as pool:
        pool.apply_async(work).get(0.05)


@pytest.mark.parametrize("start", [in_a_thread, in_a_pool])
async def test_a_tool_that_gives_up_on_its_own_thread_has_not_seen_the_outcome(ledger, start):
    @tool(name="pay")
    def paying(order: str) -> str:
        return start(lambda: (threading.Event().wait(0.2), ledger.add(order)))

    paying.probe(lambda: "paid" if ledger.lines else NOT_DONE, settle=0)
    async with TestRuntime() as rt:
        assert (await rt.run(Agent(model=insisting(pay(), pay()), tools=[paying]), "go")).output == "paid"
    assert ledger.lines == ["A7"]


async def test_a_corrected_call_needs_nobody_although_its_identity_is_the_same():
    @tool(name="pay", identity=["order"])
    def paying(order: str, cents: int) -> str:
        if cents < 0:
            raise ValueError("cents must be positive")
        return "paid"

    async with TestRuntime() as rt:
        agent = Agent(model=insisting(pay(cents=-5), pay(cents=5)), tools=[paying])
        assert (await rt.run(agent, "go")).output == "paid"


async def test_a_retry_that_is_lost_does_not_hold_the_rest_of_its_reply(bank):
    bank.faults = ["dropped", "reset"]
    async with TestRuntime() as rt:
        await rt.run(team(bank.tool()), do(pay()), session="s")
        await then(rt.settle("s", not_done=True))
        assert kinds(await then(rt.send("s", do(pay(), pay("B2"))))) == [] and bank.orders == ["A7", "B2"]


async def test_a_write_waits_for_the_sleep_before_it(bank):
    agent = Agent(model=obeying, tools=[bank.tool(), "sleep"])
    async with TestRuntime() as rt:
        await rt.run(agent, do(ToolCall("sleep", {"seconds": 3600}), pay()), session="s")
        assert bank.paid == []
        await rt.advance(3600)
        assert (await rt.resume("s")).status == "done" and bank.orders == ["A7"]


async def test_of_two_people_who_settle_at_once_only_the_first_counts(bank):
    bank.faults, agent = ["dropped"], team(bank.tool())
    async with Runtime() as rt:
        [call] = (await rt.run(agent, do(pay()), session="s")).unsettled
    async with Runtime(agents=[agent], drive=False) as rt:
        await rt.settle("s", call.id, not_done=True, by="ada")
        with pytest.raises(Conflict, match="ada"):
            await rt.settle("s", call.id, done="paid by hand", by="max")
    async with Runtime(agents=[agent]) as rt:
        await rt.resume("s")
        assert (await then(rt.send("s", do(pay())))).output == "paid A7"


@pytest.mark.parametrize("first", [pay("ord-A7"), task(pay("ord-A7"))])
async def test_a_payment_that_was_erased_and_then_settled_is_not_made_again(bank, first):
    bank.faults = ["reset"]
    async with TestRuntime() as rt:
        await rt.run(team(bank.tool()), do(first), session="s")
        await rt.history.erase("s", match="ord-A7")
        await then(rt.settle("s", done="paid by hand"))
        assert kinds(await then(rt.send("s", do(pay("ord-A7"))))) == ["approval"] and len(bank.paid) == 1


async def test_an_erasure_leaves_no_part_of_its_match_in_what_a_settlement_quotes(bank):
    bank.faults, iban = ["reset"], "DE89370400440532013000"
    async with TestRuntime() as rt:
        await rt.run(team(bank.tool()), do(pay(memo=iban * 20)), session="s")
        await then(rt.settle("s", done=iban * 400))
        await rt.history.erase("s", match=iban * 20)
        assert iban[:8].encode() not in await export(rt)


@pytest.mark.parametrize("first", [pay(), task(pay())])
async def test_an_undo_to_the_wait_reverses_what_was_approved(bank, first):
    async with TestRuntime() as rt:
        waiting = await rt.run(team(bank.tool(approval=True)), do(first), session="s")
        await then(rt.approve("s"))
        assert listed(await rt.undo("s", to=waiting.seq, dry_run=True)) == {"undone": ["pay"]}
        assert listed(await rt.undo("s", to=waiting.seq)) == {"undone": ["pay"]} and bank.reversed == bank.paid
        assert (await rt.history.replay("s")).identical


async def test_undo_names_the_first_attempt_of_a_write_that_a_person_let_be_repeated(bank):
    bank.faults = ["reset"]
    async with TestRuntime() as rt:
        await rt.run(Agent(model=insisting(pay(), pay()), tools=[bank.tool()]), "go", session="s")
        await then(rt.approve("s"))
        assert listed(await rt.undo("s")) == {"undone": ["pay"], "unknown": ["pay"]}
    assert (len(bank.paid), len(bank.reversed)) == (2, 1)


async def test_a_copy_beside_its_original_neither_reverses_its_payments_nor_shares_its_keys(bank, any_log):
    agent = Agent(model=obeying, tools=[bank.tool(approval=True)])
    async with Runtime(agents=[agent]) as rt:
        await rt.run(agent, do(pay("A"), pay("B")), session="s")
        await then(rt.approve("s", (await rt.get("s")).waits[0].id))
        for name in ("one", "two"):
            await rt.history.import_(await export(rt, "s"), session=name)
        for name in ("s", "one", "two"):
            await then(rt.approve(name))
        assert len(set(bank.sent)) == 4
        assert listed(await rt.undo("two")) == {"undone": ["pay"], "irreversible": ["pay"]}
        assert bank.reversed == bank.paid[3:] and (await rt.history.replay("two")).identical


async def test_a_copy_undoes_its_own_payments_though_something_has_been_erased_from_it(bank, any_log):
    agent = Agent(model=obeying, tools=[bank.tool()])
    async with Runtime(agents=[agent]) as rt:
        await rt.run(agent, do(pay("Ada Byron")), session="s")
        await rt.history.import_(await export(rt, "s"), session="copy")
        await then(rt.send("copy", do(pay("A"))))
        for text in ("Byron", "Ada"):
            await rt.history.erase("copy", match=text)
        assert listed(await rt.undo("copy")) == {"undone": ["pay"], "irreversible": ["pay"]}
        assert bank.reversed == bank.paid[1:]


@pytest.mark.parametrize("faults", [["reset"], []])
async def test_a_fork_in_another_log_asks_before_a_write_that_its_parents_child_may_have_made(bank, faults):
    bank.faults, agent = list(faults), team(bank.tool())
    async with TestRuntime() as rt:
        await rt.run(agent, do(task(pay())), session="s")
        await then(rt.fork("s", session="f", live=True))
        alone = await export(rt, "f")
    async with TestRuntime([agent]) as rt:
        await rt.history.import_(alone)
        assert kinds(await then(rt.send("f", do(pay())))) == ["approval"] and len(bank.paid) == 1


async def test_a_fork_that_paid_is_not_pruned_while_its_parent_is_in_use(bank):
    async with TestRuntime(now=1000) as rt:
        await rt.run(team(bank.tool()), do(pay("first")), session="s")
        await then(rt.fork("s", session="f", live=True, message=do(pay())))
        await rt.advance(1000)
        await then(rt.send("s", do(pay("other"))))
        assert (await rt.history.prune(1500)).kept == {"f": "it has made writes that s could repeat"}
        assert (await rt.history.prune(5000)).removed == ["s", "f"]


async def test_a_fork_can_settle_the_write_that_it_inherited_and_is_held_by(bank):
    bank.faults = ["reset"]
    async with TestRuntime() as rt:
        await rt.run(team(bank.tool()), do(pay()), session="s")
        assert kinds(await then(rt.fork("s", session="f", live=True, message=do(pay())))) == ["approval"]
        assert (await then(rt.settle("f", done="paid by hand"))).output == "paid by hand"
        assert len(bank.paid) == 1 and not (await rt.get("s")).unsettled


async def test_an_outside_caller_that_gives_up_and_rewords_is_held_until_a_person_has_seen_both(bank):
    bank.faults = ["late"]
    async with Runtime() as rt:
        calls = await rt.tool_session(team(bank.tool()), "m")
        first = await calls.ask("pay", {"order": "A7"}, None)
        await eventually(lambda: bank.sent)
        calls.abandon(first)
        await calls.ask("pay", {"order": "A7", "memo": "again"}, None)
        bank.landing.set()
        [wait] = (await rt.result("m")).waits
        assert '{"order":"A7"}' in wait.why and len(bank.paid) == 1
        await then(rt.approve("m"))
        assert (await calls.outcome(await calls.ask("pay", {"order": "B2"}, None), 30)).content == {"value": "paid B2"}
        assert (await calls.ask("pay", {"order": "A7", "cents": 100}, None)).caller == first.caller
        assert (await rt.history.replay("m")).identical


async def test_a_key_finds_its_own_turn_without_a_sessions_name_and_after_an_undo(bank):
    agent = team(bank.tool())
    async with TestRuntime() as rt:
        first, again = [await then(rt.start(agent, do(pay("one")), key="k")) for _ in range(2)]
        assert again.session == first.session and bank.orders == ["one"]
        with pytest.raises(Conflict):
            await rt.start(agent, do(pay("other")), key="k")
        await then(rt.send(first.session, do(pay("two")), key="k2"))
        await rt.undo(first.session, to=first.seq)
        await then(rt.send(first.session, do(pay("three"))))
        assert (await then(rt.send(first.session, do(pay("two")), key="k2"))).status == "undone"


async def test_the_same_answer_to_a_childs_wait_is_harmless_and_another_is_refused(bank):
    async with TestRuntime() as rt:
        await rt.run(team(bank.tool(approval=True)), do(task(pay())), session="s")
        assert [(await then(rt.approve("s"))).status for _ in range(2)] == ["done", "done"]
        with pytest.raises(Conflict, match="as approved"):
            await rt.deny("s")


async def test_going_back_to_the_first_words_after_a_rewording_was_lost_waits_for_a_person(bank):
    bank.faults, refusals = ["reset"], [ValueError("The bank is closed.")]

    @tool(name="pay", effect="idempotent")
    def paying(order: str, call: Call, memo: str = "") -> str:
        if refusals:
            raise refusals.pop()
        return post(f"{bank.url}/pay", order=order, key=call.key)

    async with TestRuntime() as rt:
        result = await rt.run(Agent(model=insisting(pay(), pay(memo="again"), pay()), tools=[paying]), "go")
    assert kinds(result) == ["approval"] and bank.orders == ["A7"]
