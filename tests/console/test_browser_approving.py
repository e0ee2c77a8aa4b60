"""An approval's page in Chromium: what is signed is what was shown."""

import pytest
from playwright.async_api import expect

from callsheet.flow.define import define
from tests.console.desk import fill, leave_and_return, press
from tests.promise.bank import failing
from tests.support.flows import call, flow, scripted

ASKED = {"payee": "Ann", "amount": 71}
with_and_without_script = pytest.mark.parametrize("script", [True, False], ids=["script", "no script"])


@pytest.fixture
def ask(desk):
    async def ask(**approval):
        nodes = {"review": {"approval": {"show": "${input}", **approval}}, "pay": {"set": "${review.value}"}}
        spec = {"flow": "pay", "input": {"payee": "str", "amount": "int"}, "nodes": nodes, "output": "${pay}"}
        return await desk.settled(define(spec, steps={}), ASKED, "r")

    return ask


@pytest.fixture
def open_approval(open_page):
    async def open_approval(user="approver", script=True):
        page = await open_page(user, java_script_enabled=script)
        await page.goto("approval?run=r&task=review")
        return page

    return open_approval


async def edit(page, **texts):
    await page.get_by_text("Edit before approving").click()
    await fill(page, **texts)


async def answer(page, button, notice):
    async with page.expect_navigation():
        await press(page, button)
    await expect(page.locator("main > .notice")).to_contain_text(notice)


async def approve(page):
    await answer(page, "Approve", "Your approval is recorded.")


async def expect_in_sight(page, **texts):
    for label, text in texts.items():
        await expect(page.get_by_label(label, exact=True)).to_be_visible()
        await expect(page.get_by_label(label, exact=True)).to_have_value(text)


async def answers(desk):
    return [(each.actor, each.action) for each in await desk.engine.audit(run="r") if each.actor]


async def sign(run, user, **details):
    await run.approve("review", user=user, seen=(await run.approval("review", user)).seen, **details)


@with_and_without_script
async def test_back_brings_no_edit_that_is_out_of_sight(ask, open_approval, script):
    run, page = await ask(), await open_approval(script=script)
    await edit(page, amount="7100", Comment="Raised")
    await leave_and_return(page)
    await expect(page.get_by_label("amount")).to_be_hidden()
    await expect_in_sight(page, Comment="")
    await approve(page)
    assert await run.result() == ASKED


@pytest.mark.parametrize("launch_options", [{"ignore_default_args": ["--disable-back-forward-cache"]}], ids=["kept"])
async def test_a_page_from_the_back_forward_cache_signs_what_it_shows(ask, open_approval):
    run, page = await ask(), await open_approval()
    await edit(page, amount="7100")
    await page.evaluate("window.wasKept = true")
    await press(page, "Callsheet", "link")
    await page.wait_for_url("**/inbox")
    await page.go_back(wait_until="commit")
    if not await page.evaluate("window.wasKept"):
        pytest.skip("This Chromium keeps no such page in its back-forward cache.")
    # Playwright's locators do not follow a page into that cache.
    assert await page.evaluate(
        "[...document.querySelectorAll('[type=number]')].map(it => it.checkVisibility() && it.value)"
    ) == ["7100"]
    await page.evaluate("[...document.querySelectorAll('[value=approve]')].find(it => it.checkVisibility()).click()")
    assert await run.result() == ASKED | {"amount": 7100}


@with_and_without_script
async def test_an_edit_in_a_closed_box_is_shown_before_it_is_signed(desk, ask, open_approval, script):
    run, page = await ask(), await open_approval(script=script)
    await edit(page, amount="7100")
    await page.get_by_text("Edit before approving").click()
    await answer(page, "Approve", "edit box was closed")
    assert await answers(desk) == []
    await expect_in_sight(page, amount="7100")
    await approve(page)
    assert await run.result() == ASKED | {"amount": 7100}


async def test_edits_outlast_refusals_until_they_are_undone(desk, ask, open_approval):
    await ask()
    page = await open_approval()
    await edit(page, amount="5.5", Comment="Too much")
    await answer(page, "Approve", "does not fit")
    await answer(page, "Reject", "only Approve keeps them")
    await expect_in_sight(page, amount="5.5", Comment="Too much")
    await press(page, "Undo my edits")
    await answer(page, "Reject", "Your rejection is recorded.")
    [record] = await desk.engine.audit(actor="approver")
    assert (record.action, record.comment, record.edited) == ("reject", "Too much", None)


async def test_a_stale_page_shows_the_new_content_and_keeps_the_edit(desk, ask, open_approval):
    run, page = await ask(approvers=["approver", "other"], need="all"), await open_approval()
    await edit(page, amount="50", Comment="Only 50")
    await sign(run, "other", value=ASKED | {"payee": "Eve"})
    await answer(page, "Approve", "Nothing was recorded")
    await expect(page.locator("#shown .value")).to_contain_text("Eve")
    await expect(page.locator("#unseen ins")).to_have_text("Eve")
    await expect_in_sight(page, payee="Eve", amount="50", Comment="Only 50")

    await page.reload()  # which sends the stale answer again
    await expect(page.get_by_role("alert")).to_contain_text("Nothing was recorded")
    assert await answers(desk) == [("other", "approve")]
    await approve(page)
    [record] = await desk.engine.audit(actor="approver")
    assert (record.comment, record.edited) == ("Only 50", {"payee": "Eve", "amount": 50})


async def test_an_edit_outlasts_a_change_of_level(ask, open_approval):
    run, page = await ask(levels=[{}, {"approvers": ["approver"]}]), await open_approval()
    await edit(page, amount="50")
    await sign(run, "other")
    await answer(page, "Approve", "Nothing was recorded")
    await expect_in_sight(page, amount="50")


async def test_an_earlier_edit_is_shown_behind_a_thousand_other_records(desk, open_page):
    approval = {"show": {"amount": "${item}"}, "levels": [{"approvers": ["other"]}, {"approvers": ["approver"]}]}
    nodes = {"each": {"map": "${input}", "concurrency": 1001, "do": {"approval": approval}}}
    many = define({"flow": "many", "input": "list[int]", "nodes": nodes, "output": "${each}"}, steps={})
    run = await desk.settled(many, [71] * 1001, "r")
    seen = (await run.approval("each[0]")).seen
    await run.approve("each[0]", user="other", value={"amount": 7100}, seen=seen, comment="Raised")
    assert len(await desk.engine.audit(run="r", limit=2000)) > 1001
    page = await open_page("approver")
    await page.goto("approval?run=r&task=each[0]")
    await expect(page.locator("#history")).to_contain_text("Raised")
    await expect(page.locator("#edits ins")).to_have_text("7100")


async def test_advice_is_not_recorded_as_the_approval(desk, ask, open_approval):
    run = await ask(approvers=["other", "third"])
    await run.delegate("review", user="other", to="approver")
    page = await open_approval()
    await run.transfer("review", user="other", to="fourth")
    await run.transfer("review", user="fourth", to="approver")
    await answer(page, "Advise to approve", "no longer asked for advice")
    assert ("approver", "approve") not in await answers(desk)
    await approve(page)
    assert await run.result() == ASKED


async def test_an_approval_is_not_recorded_as_advice(desk, ask, open_approval):
    run, page = await ask(), await open_approval()
    await edit(page, amount="50", Comment="Only 50")
    await run.delegate("review", user="other", to="approver")
    await answer(page, "Approve", "Nothing was recorded")
    assert await answers(desk) == [("other", "delegate")]
    await expect(page.locator("#unplaced")).to_contain_text("50")
    await expect(page.get_by_text("Edit before approving")).to_have_count(0)
    await answer(page, "Advise to approve", "Your advice is recorded.")
    assert await answers(desk) == [("other", "delegate"), ("approver", "advise_approve")]


async def test_an_adviser_stays_one_when_a_second_is_asked(desk, ask, open_approval):
    run = await ask()
    await run.delegate("review", user="other", to="approver")
    page = await open_approval()
    await run.delegate("review", user="other", to="operator")
    await answer(page, "Advise to approve", "Your advice is recorded.")
    assert (await answers(desk))[-1] == ("approver", "advise_approve")
    assert (await run.approval("review")).delegates == {"operator": "other"}


async def test_only_editable_fields_are_offered(ask, open_approval):
    run, page = await ask(editable=["amount"]), await open_approval()
    await edit(page, amount="50")
    await expect(page.locator(".editor label")).to_have_text(["amount"])
    await approve(page)
    assert await run.result() == ASKED | {"amount": 50}


async def test_no_edit_is_offered_where_none_is_taken(ask, open_approval):
    run, page = await ask(editable=[]), await open_approval()
    await expect(page.get_by_text("Edit before approving")).to_have_count(0)
    await approve(page)
    assert await run.result() == ASKED


async def test_a_voided_signature_is_shown_as_void_and_given_again(ask, open_approval):
    run = await ask(levels=[{"approvers": ["approver"]}, {"approvers": ["other"]}])
    await sign(run, "approver")
    await sign(run, "other", value=ASKED | {"amount": 7100})
    page = await open_approval()
    await expect(page.locator("#voided")).to_contain_text("no longer counts")
    await expect(page.locator(".facts > div", has_text="Signed").locator("dd")).to_have_text("other")
    await expect(page.locator("#history .void strong")).to_have_text(["approver"])
    await expect(page.locator("#history li", has_text="edited and approved").locator("ins")).to_have_text("7100")
    await approve(page)
    assert await run.result() == ASKED | {"amount": 7100}


async def test_an_approval_that_is_asked_again_says_that_it_repeats_a_write(desk, open_approval):
    pay = scripted("pay")
    nodes = {"pay": call(pay, "${review.value}", compensate=call(scripted("refund"))), "ship": failing(after=["pay"])}
    run = await desk.settled(flow(review={"approval": {"show": 71}}, **nodes), None, "r")
    page = await open_approval()
    await expect(page.locator("#again")).to_have_count(0)
    await approve(page)
    assert await run.wait() == "FAILED"
    await run.retry()
    await run.settled()
    await page.go_back()
    await expect(page.locator("#again")).to_contain_text("done again")
    await approve(page)
    assert (await run.wait(), len(pay.calls)) == ("SUCCEEDED", 2)
