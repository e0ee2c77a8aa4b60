"""A run and its forks do each write once between them."""

import asyncio

import pytest

import callsheet as cs
from callsheet.operations.backup import back_up
from callsheet.store.connect import connect
from callsheet.store.families import FamilyStore
from callsheet.store.schema import MIGRATIONS, migrate
from tests.promise.bank import NO, approve, ask, buggy, charging, failing, outcome, settled, would_repeat
from tests.support.flows import Gate, call, flow, safe, scripted, values


def held(pay, **first):
    order = {"set": "${input}", "after": list(first)}
    return flow(**first, order=order, go={"wait": "go", "after": ["order"]}, p=call(pay, "${order}", after=["go"]))


async def test_a_live_parent_is_replaced_in_one_commit_and_undoes_nothing_that_the_fork_keeps(engine):
    pay, release = scripted("pay"), scripted("release")
    parent = await settled(engine, held(pay, hold=call(scripted("hold"), compensate=call(release))), 1000)
    with pytest.raises(cs.Refused, match="could still undo 'hold'"):
        await parent.fork("order", input=100)
    fork = await parent.fork("order", input=100, replace=True)
    assert (await parent.show()).state == "CANCELLED"
    await fork.signal("go")
    assert (await outcome(fork), values(pay), release.calls) == ("SUCCEEDED", [100], [])


async def test_a_fork_beside_a_live_parent_names_what_both_could_do(engine):
    parent = await settled(engine, held(scripted("pay")), 1)
    assert await would_repeat(parent.fork("order")) == ["p"]
    assert ([run.id for run in await engine.runs()], await outcome(parent)) == ([parent.id], {"go": "event"})


async def test_a_step_that_has_not_said_whether_it_writes_is_barred_in_the_fork(engine):
    charge = charging()
    parent = await settled(engine, held(charge), 1)
    fork = await parent.fork("order", input=2)
    for run in (fork, parent):
        await run.signal("go")
    assert (await outcome(fork), await outcome(parent)) == ({"p": "human"}, "SUCCEEDED")
    assert list(charge.ledger.values()) == [1]


@pytest.mark.parametrize("make", [scripted, charging])
async def test_no_relative_repeats_a_forks_write_even_once_the_fork_is_deleted(engine, make):
    pay = make("pay")
    parent = await settled(engine, held(pay), 1)
    await parent.cancel()
    fork = await parent.fork("order")
    await fork.signal("go")
    await fork.result()
    assert await would_repeat(parent.retry()) == await would_repeat(parent.fork("order")) == ["p"]
    await engine.delete(fork.id, forget=True)
    assert await would_repeat(parent.retry()) == await would_repeat(parent.fork("order")) == ["p"]
    await parent.retry(repeat=["p"])
    await parent.signal("go")
    assert (await outcome(parent), len(pay.calls)) == ("SUCCEEDED", 2)
    await engine.delete(parent.id)
    assert await engine.runtime.read(lambda store: store.db.query("select * from families")) == []


async def test_a_relatives_write_counts_though_it_was_made_on_another_branch(engine):
    pay = scripted("pay")
    cases = [{"when": "${input}", "do": call(pay)}, {"do": call(scripted("wire"))}]
    parent = await settled(engine, flow(check=failing(), b={"branch": cases, "after": ["check"]}), True)
    await (await parent.fork("check", input=False)).result()
    assert await would_repeat(parent.retry()) == ["b[1]"]


async def test_a_relative_that_wrote_nothing_or_undid_it_is_no_obstacle(engine):
    p = call(scripted("pay"), after=["check"], compensate=call(scripted("refund")))
    parent = await settled(engine, flow(check=failing(), p=p, ship=failing("ship", after=["p"])))
    assert await outcome(await parent.fork("check")) == "FAILED"
    await parent.retry()
    assert await outcome(parent) == "SUCCEEDED"


async def test_of_forks_and_retries_at_the_same_moment_one_goes_on(engine, db):
    async with cs.Engine(db, worker=False) as client:
        for name in "abcde":
            pay = scripted("pay")
            parent = await settled(engine, flow(name=name, check=failing(), p=call(pay, after=["check"])))
            other = client.run(parent.id)
            tries = (parent.fork("check"), other.retry(), other.fork("check"), parent.retry())
            answers = await asyncio.gather(*tries, return_exceptions=True)
            [winner] = [answer for answer in answers if not isinstance(answer, cs.Refused)]
            await (winner or parent).result()
            assert len(pay.calls) == 1


async def test_a_fork_keeps_an_approval_only_for_calls_not_made_with_the_same_inputs(engine):
    charge = charging()
    definition = flow(ok=ask(), check=failing(after=["ok"]), p=call(charge, "${input}", after=["check"]))
    parent = await settled(engine, definition, 1)
    await approve(parent)
    assert (await parent.plan_fork("check", input=2)).kept == []
    fork = await parent.fork("check")
    assert await outcome(fork) == "SUCCEEDED"
    assert await outcome(await fork.fork("p", repeat=["p"])) == {"ok": "approval"}
    await parent.retry(repeat=["p"])
    assert (await outcome(parent), len(charge.ledger)) == ({"ok": "approval", "p": "approval_again"}, 1)


async def test_a_fork_that_replaces_a_run_in_mid_step_keeps_that_steps_request_id(engine):
    gate = Gate()
    charge = charging("charge", gate)
    parent = await engine.start(flow(p=call(charge)))
    await gate.reached()
    assert await outcome(await parent.fork("p", replace=True)) == "SUCCEEDED"
    assert (len(charge.calls), len(charge.ledger)) == (2, 1)


async def test_a_parent_does_not_undo_in_silence_what_a_fork_has_kept(engine):
    release = scripted("release", cs.Permanent("down"))
    hold = call(scripted("hold"), compensate=call(release))
    parent = await settled(engine, flow(hold=hold, z=call(safe("z", *[cs.Permanent("no")] * 3), after=["hold"])))
    await parent.resolve("hold/compensate", "fail")
    assert await outcome(await parent.fork("z")) == "FAILED"
    await parent.retry()
    assert (await outcome(parent), len(release.calls)) == ({"hold/compensate": "human"}, 1)


def test_the_forks_of_schema_1_become_families(db, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("callsheet.store.schema.MIGRATIONS", MIGRATIONS[:1])
        patch.setattr("callsheet.store.postgres.Postgres.origin", lambda db: "original")  # schema 1 recorded none
        old = connect(db)
    parents = {"a": None, "b": "a", "c": "b", "d": "a", "alone": None, "x": "deleted", "y": "deleted"}
    for id, parent in parents.items():
        facts = f'{{"forked_from": "{parent}"}}' if parent else "{}"
        old.query("insert into tasks (run, path, state, facts) values (?, '', 'FAILED', ?)", id, facts)
        old.query(
            f"insert into runs values (?, 'f', 'h', 't', 's', null, 0, 'i', 0, 0, 'FAILED'{', null' * 4}, 1, 1)",
            id,
        )
    migrate(old)
    relatives = {id: sorted(FamilyStore(old).relatives(id)) for id in ("c", "alone", "x")}
    old.close()
    assert relatives == {"c": ["a", "b", "d"], "alone": [], "x": ["y"]}


async def test_a_live_parent_could_redo_what_it_has_undone(engine):
    p = call(scripted("pay"), compensate=call(scripted("refund")))
    parent = await settled(engine, flow(b={"nodes": {"p": p, "z": failing(after=["p"])}, "on_failure": "human"}))
    assert await would_repeat(parent.fork("b.p")) == ["b.p"]


async def test_a_send_back_in_a_fork_does_not_reach_a_write_that_its_parent_may_do(engine):
    pay = scripted("pay")
    draft = call(safe("draft", writes=False), "${feedback}")
    p = call(pay, when="${draft is not None}", compensate=call(scripted("refund")))
    parent = await settled(engine, flow(draft=draft, p=p, ok=ask("${p}", send_back_to=["draft"])))
    fork = await parent.fork("ok")
    for run in (parent, fork):
        await run.wait()
        await run.send_back("ok", user="cfo", to="draft", comment="Pay it")
    assert (await outcome(parent), await outcome(fork), len(pay.calls)) == ({"ok": "approval"}, {"p": "human"}, 1)


async def test_a_charge_in_flight_must_be_named_if_the_fork_could_go_another_way(engine):
    gate = Gate()
    cases = [{"when": "${input}", "do": call(charging("card", gate))}, {"do": call(scripted("wire"))}]
    parent = await engine.start(flow(b={"branch": cases}), True)
    await gate.reached()
    assert await would_repeat(parent.fork("b", input=False, replace=True)) == ["b[0]"]


async def test_a_charge_in_flight_is_barred_in_another_place_of_the_forks_map(engine):
    gate = Gate()
    charge = charging("charge", gate)
    parent = await engine.start(flow(m={"map": "${input}", "do": call(charge, "${item}")}), [1])
    await gate.reached()
    fork = await parent.fork("m", input=[2, 1], replace=True)
    assert (await outcome(fork), len(charge.ledger)) == ({"m[0]": "human", "m[1]": "human"}, 1)


async def test_one_item_of_an_approved_batch_is_forked_without_repeating_the_others(engine):
    pay = scripted("pay", "paid", cs.Permanent("declined"))
    batch = {"map": ["A", "B"], "concurrency": 1, "min_success": 0.5, "do": call(pay, "${item}"), "after": ["ok"]}
    parent = await settled(engine, flow(ok=ask(), m=batch))
    await approve(parent)
    fork = await parent.fork("m[1]")
    assert await outcome(fork) == {"ok": "approval", "m[1]": "approval_again"}
    assert (await approve(fork), values(pay)) == ("SUCCEEDED", ["A", "B", "B"])


async def test_a_block_is_undone_by_no_fork_and_not_in_silence_by_its_parent(engine):
    undo = scripted("undo")
    block = {"nodes": {"p": call(scripted("pay")), "h": failing(after=["p"])}, "compensate": call(undo)}
    parent = await settled(engine, flow(b=block, z=failing("z", times=2, after=["b"])))
    assert await outcome(await parent.fork("b.h")) == "FAILED"
    await parent.retry()
    assert (await outcome(parent), undo.calls) == ({"b/compensate": "human"}, [])


@pytest.mark.parametrize("command", ["retry", "fork", "replace", "cancel and retry"])
async def test_what_goes_on_from_a_run_in_a_restored_copy_is_held_too(sqlite_url, tmp_path, command):
    pay = scripted("pay")
    first = failing() if command in ("retry", "fork") else {"wait": "go"}
    definition = flow(first=first, p=call(pay, after=["first"]))
    async with cs.Engine(sqlite_url) as engine:
        id = (await settled(engine, definition)).id
    back_up(sqlite_url, tmp_path / "copy.db")
    async with cs.Engine(f"sqlite:///{tmp_path / 'copy.db'}", flows=[definition]) as engine:
        run = engine.run(id)
        if command not in ("retry", "fork"):
            await run.signal("go")
        if command == "cancel and retry":
            await run.cancel()
        run = (await run.retry() or run) if "retry" in command else await run.fork("first", replace=True)
        view = await run.settled()
        assert (view.state, "restored copy" in view.status, pay.calls) == ("BLOCKED", True, [])
        await run.resume()
        assert (await outcome(run), len(pay.calls)) == ("SUCCEEDED", 1)


async def test_a_rejection_in_a_fork_has_its_parents_retry_ask_again(engine):
    pay = scripted("pay")
    parent = await settled(engine, flow(ok=ask(), check=failing(after=["ok"]), p=call(pay, after=["check"])))
    await approve(parent)
    fork = await parent.fork("check")
    await fork.wait()
    await fork.reject("ok", user="cfo")
    await parent.retry()
    assert (await outcome(parent), pay.calls) == ({"ok": "approval", "p": "approval_again"}, [])


@pytest.mark.parametrize("path", ["p", "p[0]"])
async def test_forks_that_are_sent_back_do_not_both_do_what_their_parent_went_without(engine, path):
    pay = scripted("pay", *[cs.Permanent("declined")] * (path == "p"))
    p = call(pay, after=["draft"], compensate=call(scripted("refund")), on_failure="skip")
    p = p if path == "p" else {"map": "${[] if draft is None else [1]}", "do": p}
    draft = call(safe("draft", writes=False), "${feedback}")
    parent = await settled(engine, flow(draft=draft, p=p, ok=ask("${p}", send_back_to=["draft"])))
    forks = [await parent.fork("ok", replace=True) for _ in range(2)]
    for fork in forks:
        await fork.wait()
        await fork.send_back("ok", user="cfo", to="draft", comment="Pay it")
    assert [await outcome(fork) for fork in forks] == [{"ok": "approval"}, {path: "human"}]


async def test_a_parent_does_not_pay_another_way_for_what_its_fork_has_paid(engine):
    p = call(scripted("card", cs.Permanent("declined")), on_failure="skip")
    q = call(scripted("wire"), when="${p is None}", after=["go"])
    parent = await settled(engine, flow(p=p | {"with": {"value": 1}}, go={"wait": "go", "after": ["p"]}, q=q))
    fork = await parent.fork("p", replace=True)
    await fork.signal("go")
    await fork.result()
    assert await would_repeat(parent.retry()) == ["p"]


async def test_a_fork_keeps_a_doubt_inside_a_skipped_container(engine):
    block = {"nodes": {"p": call(buggy())}, "on_failure": "skip"}
    run = await settled(engine, flow(b=block, q=call(charging(), after=["b"])))
    for _ in range(2):
        run = await run.fork("q", replace=True)
        assert await outcome(run) == {"q": "human"}


async def test_a_write_that_was_undone_is_barred_like_any_other(engine):
    charge = charging()
    block = {"nodes": {"p": call(charge)}, "compensate": call(scripted("refund")), "after": ["first"]}
    gate = Gate()
    first = call(safe("first", 1, gate, writes=False))
    parent = await settled(engine, flow(first=first, b=block, z=failing(after=["b"])))
    await parent.fork("first")
    await gate.reached()
    await parent.retry()
    assert (await outcome(parent), len(charge.ledger)) == ({"b.p": "human"}, 1)


async def test_a_fork_does_not_try_again_an_unknown_write_that_a_person_skipped(engine):
    pay = scripted("pay", cs.Unknown())
    rounds = {"loop": {"max": 3, "until": "${result is not None}"}, "do": call(pay, 1, on_failure="skip")}
    parent = await settled(engine, flow(l=rounds))
    await parent.resolve("l[0]", "skip")
    await parent.wait()
    assert (await outcome(await parent.fork("l[1]", replace=True)), len(pay.calls)) == ({"l[1]": "human"}, 1)


async def test_a_batch_that_is_replaced_in_mid_item_goes_on(engine):
    gate = Gate()
    charge = charging("charge", gate)
    parent = await engine.start(flow(m={"map": [1, 2, 3], "concurrency": 1, "do": call(charge, "${item}")}))
    await gate.reached()
    assert await outcome(await parent.fork("m", replace=True)) == "SUCCEEDED"
    assert list(charge.ledger.values()) == [1, 2, 3]


async def test_a_fork_with_one_item_corrected_keeps_the_others(engine):
    pay = scripted("pay", 1, 2, NO)
    batch = {"map": "${input}", "concurrency": 1, "do": call(pay, "${item}")}
    run = await settled(engine, flow("${m}", m=batch), [1, 2, -3])
    assert await would_repeat(run.fork("m[2]", input=[2, 1, 3])) == ["m[0]", "m[1]"]
    assert await would_repeat(run.fork("m[2]", input=[1, 5, 3])) == ["m[1]"]
    assert await (await run.fork("m[2]", input=[1, 2, 3])).result() == [1, 2, 3]
    assert [seen.value for seen in pay.calls] == [1, 2, -3, 3]


async def test_a_refusal_in_a_fork_says_nothing_of_the_attempt_that_was_cut_off(engine):
    charge, spare = charging("charge", gate := Gate(), NO), scripted("spare")
    run = await engine.start(flow(p=call(charge, fallback=call(spare))))
    await gate.reached()
    assert (await outcome(await run.fork("p", replace=True)), spare.calls) == ({"p": "unknown"}, [])


async def test_a_fallbacks_write_counts_in_a_version_that_lacks_it(engine):
    plain = flow(p=call(pay := scripted("pay", NO, NO)))
    run = await settled(engine, plain)
    fork = await run.fork("p", flow=flow(p=call(pay, fallback=call(scripted("spare")))))
    assert await outcome(fork) == "SUCCEEDED"
    assert await would_repeat(run.retry()) == await would_repeat(fork.fork("p", flow=plain)) == ["p/fallback"]


async def test_a_fork_drops_a_fallback_that_was_used_and_wrote_nothing(engine):
    look, last = failing("look"), failing("last", after=["r"])
    run = await settled(engine, flow(r=look | {"fallback": {"set": 1}}, x=last))
    assert await outcome(await run.fork("x", flow=flow(r=look, x=last))) == "SUCCEEDED"


@pytest.mark.parametrize("answer", ["reject", "edit"])
async def test_what_was_said_in_a_fork_outlives_it(engine, answer):
    pay = scripted("pay")
    check = failing(times=2 if answer == "edit" else 1, after=["ok"])
    nodes = {"ok": ask(500), "x": check, "p": call(pay, "${ok.value}", after=["x"])}
    run = await settled(engine, flow(**nodes))
    await approve(run)
    fork = await run.fork("ok")
    await fork.wait()
    await (fork.reject("ok", user="cfo") if answer == "reject" else approve(fork, value=5))
    assert await outcome(fork) == "FAILED"
    await engine.delete(fork.id)
    await run.retry()
    assert (await outcome(run), pay.calls) == ({"ok": "approval", "p": "approval_again"}, [])


async def test_a_fork_ignores_a_signal_that_its_parent_was_sent(engine):
    round = {"nodes": {"due": {"wait": "due"}, "p": call(pay := scripted("pay"), "${due}")}}
    run = await settled(engine, flow(l={"loop": {"max": 2}, "do": round}))
    await run.signal("due", 7, id="invoice-7")
    await run.wait()
    fork = await run.fork("l[1].due", replace=True)
    await fork.signal("due", 7, id="invoice-7")
    assert (await outcome(fork), len(pay.calls)) == ({"l[1].due": "event"}, 1)


@pytest.mark.parametrize("how", ["retry", "fork"])
async def test_a_signer_who_was_added_in_a_fork_must_sign_in_the_rest_of_the_family(engine, how):
    pay = scripted("pay")
    run = await settled(engine, flow(ok=ask(approvers=["cfo"]), p=call(pay, after=["ok"])))
    fork = await run.fork("ok", replace=True)
    await fork.settled()
    await fork.add_signer("ok", user="cfo", to="compliance")
    await fork.reject("ok", user="compliance")
    await fork.wait()
    run = await run.fork("ok") if how == "fork" else await run.retry() or run
    await run.settled()
    assert (await approve(run), pay.calls) == ({"ok": "approval"}, [])
    assert await approve(run, user="compliance") == "SUCCEEDED"


@pytest.mark.parametrize("how", ["retry", "fork"])
async def test_a_relatives_write_counts_inside_a_container_that_is_kept_without_it(engine, how):
    pay = scripted("pay", NO, NO)
    auto = {"nodes": {"p": call(pay, 1, on_failure="skip")}, "output": "${p}"}
    run = await settled(engine, flow(auto=auto, second=call(pay, when="${auto is None}")))
    assert await outcome(await run.fork("auto")) == "SUCCEEDED"
    assert await would_repeat(run.retry() if how == "retry" else run.fork("second")) == ["auto.p"]


async def test_a_relatives_write_counts_at_an_index_where_this_run_has_paid_someone_else(engine):
    pay = scripted("pay", "paid", NO)
    run = await settled(engine, flow(m={"map": "${input}", "concurrency": 1, "do": call(pay, "${item}")}), ["a", "b"])
    sibling = await run.fork("m[1]", input=["b"], repeat=["m[0]"])
    assert await outcome(sibling) == "SUCCEEDED"
    assert await would_repeat(run.retry()) == await would_repeat(run.fork("m[1]")) == ["m[0]"]


async def test_a_write_whose_node_is_gone_must_be_named_if_the_fork_could_write(engine):
    run = await settled(engine, flow(p=call(scripted("wire")), x=failing(after=["p"])))
    assert await would_repeat(run.fork("x", flow=flow(payout=call(scripted("pay")), x={"set": 1}))) == ["p"]
    assert await outcome(await run.fork("x", flow=flow(x={"set": 1}))) == "SUCCEEDED"


def signed_items(pay, name="ok", **levels):
    gated = {name: ask("${item}", **levels or {"approvers": ["cfo"]}), "p": call(pay, "${item}", after=[name])}
    return flow(m={"map": "${input}", "do": {"nodes": gated}})


@pytest.mark.parametrize(
    ("items", "changes", "task"),
    [
        (["b"], {}, "m[0].ok"),
        (["a", "b"], {"levels": [{"approvers": ["ceo"], "when": "${false}"}, {"approvers": ["cfo"]}]}, "m[1].ok"),
        (["a", "b"], {"name": "gate"}, "m[1].gate"),
    ],
)
async def test_an_added_signer_follows_an_approval_that_moves(engine, items, changes, task):
    pay = scripted("pay")
    run = await settled(engine, signed_items(pay), ["a", "b"])
    await run.add_signer("m[1].ok", user="cfo", to="legal")
    fork = await run.fork("m", input=items, flow=signed_items(pay, **changes), replace=True)
    asked = {each.task: each.approvers for each in (await fork.settled()).waiting}
    assert asked.pop(task) == ["cfo", "legal"] and all(others == ["cfo"] for others in asked.values())


async def test_an_added_signer_or_their_replacement_signs_a_loops_next_round(engine):
    gate = ask("${index}", approvers=["cfo"], on_reject="continue")
    run = await settled(engine, flow(l={"loop": {"max": 3, "until": "${result.approved}"}, "do": gate}))
    await run.add_signer("l[0]", user="cfo", to="legal")
    await run.reject("l[0]", user="legal")
    await run.settled()
    await run.transfer("l[1]", user="legal", to="counsel")
    await run.reject("l[1]", user="counsel")
    assert [each.approvers for each in (await run.settled()).waiting] == [["cfo", "counsel"]]


async def test_a_fork_of_a_fork_keeps_a_signal_that_the_first_had_not_reached(engine):
    run = await settled(engine, flow("${w}", ok=ask(), w={"wait": "go", "after": ["ok"]}))
    await approve(run)
    await run.signal("go", 5)
    await run.result()
    first = await run.fork("ok")
    await first.settled()
    second = await first.fork("ok", replace=True)
    await second.settled()
    assert (await approve(second), await second.result()) == ("SUCCEEDED", 5)
