import asyncio

import pytest

import callsheet as cs
from callsheet.store import people
from tests.approvals.desk import ask, lone, notices, refused, sign, turn, waiting
from tests.support.flows import ended, flow


@pytest.mark.parametrize(("need", "by"), [("any", "b"), (2, "bc"), ("all", "bca")])
async def test_it_passes_with_the_last_signature_that_it_needs(engine, need, by):
    run = await waiting(engine, lone(approvers=["a", "b", "c"], need=need))
    await refused(run.approve("review", user="x"), "not asked")
    for user in by[:-1]:
        await run.approve("review", user=user)
        await refused(run.approve("review", user=user), "already signed")
    await run.approve("review", user=by[-1], comment="fine")
    assert await run.result() == {"approved": True, "by": list(by), "comment": "fine", "value": "text"}


async def test_a_group_stands_for_its_members_and_each_counts_once(engine):
    await engine.runtime.transact(lambda db: people.set_members(db, "finance", ["a", "b"]), write=True)
    run = await waiting(engine, lone(approvers=["finance", "a"], need="all"))
    assert await turn(run) == ["a", "b"]
    await refused(run.transfer("review", user="a", to="finance"), "is a group")
    too_few = await ended(await engine.start(lone(approvers=["finance", "a"], need=3)))
    assert too_few.state == "FAILED" and "needs 3 to sign, and only 2 can" in too_few.status


LEVELS = [{"approvers": ["lead"]}, {"approvers": ["lead", "finance"], "when": "${input.amount > 100}"}]


@pytest.mark.parametrize("show", ["${input}", {"amount": "${input.amount}"}])
@pytest.mark.parametrize(("amount", "edit", "is_second_asked"), [(5, 6, False), (5, 500, True), (500, 5, True)])
async def test_an_edit_can_add_a_level_but_never_remove_one(engine, show, amount, edit, is_second_asked):
    definition = flow("${review}", top={"input": {"amount": "int"}}, review=ask(show, levels=LEVELS))
    run = await waiting(engine, definition, {"amount": amount})
    await refused(run.approve("review", user="finance"), "not asked")
    await refused(run.approve("review", user="lead", value={"amount": "much"}), "does not fit")
    before = await run.approval("review")
    await run.approve("review", user="lead", value={"amount": edit})
    if is_second_asked:
        assert await turn(run) == ["finance"]
        await refused(run.transfer("review", user="finance", to="lead"), "earlier level")
        await refused(run.approve("review", user="finance", seen=before.seen), "has been edited")
        await sign(run, "finance")
    decision = await run.result()
    assert (decision["value"], len(decision["by"])) == ({"amount": edit}, 1 + is_second_asked)


async def test_a_fork_keeps_levels_unless_its_input_changes_their_conditions(engine):
    nodes = {"review": ask(levels=LEVELS), "last": {"set": "${review.by}"}}
    run = await waiting(engine, flow("${last}", top={"input": {"amount": "int"}}, **nodes), {"amount": 5})
    await run.approve("review", user="lead")
    await run.result()
    assert (await run.plan_fork("last")).kept == ["review"]
    assert (await run.plan_fork("last", input={"amount": 500})).kept == []


@pytest.mark.parametrize(
    ("position", "turns"), [("before", [["x"], ["a"]]), ("beside", [["a", "x"], ["x"]]), ("after", [["a"], ["x"]])]
)
async def test_an_added_signer_must_sign_in_their_turn(engine, position, turns):
    run = await waiting(engine, lone(approvers=["a"]))
    await run.add_signer("review", user="a", to="x", position=position)
    for expected in turns:
        assert await turn(run) == expected
        for early in {"a", "x"} - set(expected):
            await refused(run.approve("review", user=early), "may not decide")
        await run.approve("review", user=expected[0])
    assert (await run.result())["by"] == [each[0] for each in turns]


async def test_added_signers_keep_their_order_when_anyone_may_sign(engine):
    run = await waiting(engine, lone())
    await run.add_signer("review", user="a", to="x", position="before")
    await refused(run.transfer("review", user="x", to="a"), "waiting for each other")
    await run.add_signer("review", user="b", to="y", position="after")
    await refused(run.approve("review", user="y"), "after the others")
    for user in "xay":
        await run.approve("review", user=user)
    assert (await run.result())["by"] == list("xay")


async def test_a_transfer_moves_one_seat_for_good(engine):
    run = await waiting(engine, lone(approvers=["a", "b"], need="all"))
    await refused(run.transfer("review", user="a", to="b"), "counts only once")
    await run.transfer("review", user="a", to="c")
    await refused(run.approve("review", user="a"), "not asked")
    assert [len(await engine.inbox(user)) for user in "abc"] == [0, 1, 1]
    await run.approve("review", user="c")
    await refused(run.transfer("review", user="b", to="c"), "already signed")


@pytest.mark.parametrize("advice", ["approve", "reject"])
async def test_a_delegate_only_advises(engine, advice):
    run = await waiting(engine, lone(approvers=["a"], notify=["mail"]))
    await run.delegate("review", user="a", to="aide")
    await refused(run.approve("review", user="aide", value="mine"), "can only advise")
    await getattr(run, advice)("review", user="aide")
    assert await turn(run) == ["a"]
    assert sorted(await notices(engine)) == [("asked", "a"), ("asked", "aide"), ("returned", "a")]
    await run.approve("review", user="a")
    assert (await run.result())["by"] == ["a"]


@pytest.mark.parametrize("keys", [{}, {"approvers": ["clerk", "a"], "need": "all"}])
async def test_the_barred_starter_has_no_way_in(engine, keys):
    run = await waiting(engine, lone(allow_starter=False, **keys), user="clerk")
    assert await engine.inbox("clerk") == []
    await refused(run.approve("review", user="clerk"), "started the run")
    for hand_on in (run.transfer, run.delegate, run.add_signer):
        await refused(hand_on("review", user="a", to="clerk"), "started the run")
    await run.approve("review", user="a")
    assert (await run.result())["by"] == ["a"]


async def test_the_audit_says_who_did_what_to_which_content(engine):
    run = await waiting(engine, lone(approvers=["a", "b"], need="all"))
    seen = (await run.approval("review")).seen
    await run.approve("review", user="a", value="edited", comment="typo", channel="web")
    await refused(run.approve("review", user="x"), "not asked")
    await run.reject("review", user="b", seen=(await run.approval("review")).seen)
    records = await engine.audit(run=run.id)
    assert [(r.action, r.actor, r.channel, r.comment, r.shown, r.edited, r.seen == seen) for r in records] == [
        ("ask", None, None, None, "text", None, True),
        ("approve", "a", "web", "typo", "text", "edited", True),
        ("ask", None, None, None, "edited", None, False),
        ("reject", "b", "python", None, "edited", None, False),
    ]
    assert await engine.audit(after=records[0], limit=1) == await engine.audit(actor="a") == [records[1]]


async def test_of_two_who_decide_at_once_one_wins_and_the_other_is_told_who(engine, db):
    """Scenario 32, from two engines."""
    run = await waiting(engine, lone(approvers=["a", "b"], on_reject="continue"))
    async with cs.Engine(db, worker=False) as other:
        votes = run.approve("review", user="a"), other.run(run.id).reject("review", user="b")
        outcomes = dict(zip("ab", await asyncio.gather(*votes, return_exceptions=True), strict=True))
    (winner,) = (await run.result())["by"]
    assert outcomes.pop(winner) is None
    assert f"{winner} has already decided" in str(*outcomes.values())


async def test_one_rejection_closes_it_for_all(engine):
    """Scenario 33."""
    run = await waiting(engine, lone(approvers=["a", "b", "c"], need="all"))
    await run.approve("review", user="a")
    await run.reject("review", user="b")
    assert (await run.show()).state == "FAILED" and await engine.inbox("c") == []
    await refused(run.approve("review", user="c"), "b has already decided")
