"""The console in Chromium, mounted below a prefix."""

import re

from playwright.async_api import expect

from callsheet.demo import showcase
from tests.console.desk import CLAIM, MARKUP, press
from tests.support.flows import flow

PHONE = {"width": 360, "height": 740}


def node(page, place):
    return page.locator(f'.node[data-place="{place}"]')


async def test_a_refund_from_the_form_to_its_end(desk, open_page):
    page = await open_page("operator")
    await press(page, "Start a run", "link")
    await press(page, "Start refund", "link")
    await page.get_by_label("customer").fill("a@example.com")
    await page.get_by_label("complaint").fill("Charged\ntwice.")
    await page.get_by_label("amount").fill("60.5")
    await page.get_by_label("gateway").select_option(label="times out")
    await press(page, "Start the run")
    await expect(node(page, "review")).to_have_class(re.compile("BLOCKED"))
    [summary] = await desk.engine.runs()
    run = desk.engine.run(summary.id)
    assert (await run.show()).input == CLAIM | {"complaint": "Charged\ntwice.", "amount": 60.5, "gateway": "times out"}
    await page.evaluate("window.neverReloaded = true")

    phone = await open_page("approver", viewport=PHONE)
    await expect(phone.get_by_role("navigation").get_by_role("link")).to_have_text(["Inbox"])
    await phone.get_by_text("Approve the refund").click()
    await phone.get_by_label("Comment").fill("Apologise.")
    await phone.get_by_text("Send back for changes").click()
    await press(phone, "Send back")
    await phone.get_by_text("Round 2").click()
    await expect(phone.locator("#changes ins").first).to_contain_text("We are sorry")
    await phone.get_by_text("Bring in someone else").click()
    await phone.get_by_label("Their user name").press("Enter")  # which must not approve
    await phone.get_by_text("Edit before approving").click()
    await phone.get_by_label("amount").fill("55")
    await press(phone, "Approve")
    await expect(phone.get_by_text("Nothing waits for you")).to_be_visible()

    await expect(node(page, "pay")).to_have_class(re.compile("BLOCKED"))
    await node(page, "pay").click()
    await expect(page.locator("#inspector")).to_contain_text("never answered")
    assert await page.evaluate("window.neverReloaded")
    await press(page, "Resolve", "link")
    await page.get_by_label("Give its output").check()
    await page.get_by_label("reference").fill("PAY-1")
    await press(page, "Resolve")
    await expect(page.locator("h1")).to_contain_text("Succeeded")
    assert await run.result() == {"reference": "PAY-1"}
    assert (await run.task("pay")).inputs["amount"] == 55

    await page.get_by_role("slider").press("Home")
    await expect(page.locator("#past")).to_contain_text("after event 1.")
    await expect(node(page, "pay")).to_have_class(re.compile("CREATED"))
    await page.get_by_role("slider").press("End")
    await expect(node(page, "pay")).to_have_class(re.compile("SUCCEEDED"))


async def test_the_showcase_fits_a_phone_and_its_breaker_resets(desk, open_page, tmp_path, monkeypatch):
    monkeypatch.setenv("CALLSHEET_OUTBOX", str(tmp_path / "outbox"))
    await showcase.populate(desk.engine)
    assert {run.state for run in await desk.engine.runs()} == {"RUNNING", "BLOCKED", "SUCCEEDED", "FAILED", "CANCELLED"}
    page = await open_page(showcase.USER, viewport=PHONE)
    for address in ("runs", "inbox", "flow?name=support", "run?id=ticket-312&view=timeline", "run?id=statements-bath"):
        await page.goto(address)
        assert await page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], address
    await press(page, "Go to the breaker", "link")
    await press(page, "Reset")
    await expect(page.locator('[id="breaker:print-shop"]')).to_contain_text("Reset by demo")
    view = await desk.engine.run("statements-bath").settled()
    assert [wait.reason for wait in view.waiting] == ["event"]


async def test_markup_stays_text_when_a_page_updates_itself(desk, open_page):
    await desk.settled("echo", {"texts": [MARKUP]}, MARKUP)
    page = await open_page("operator")
    await page.keyboard.press("/")
    await page.keyboard.insert_text(MARKUP)
    await page.keyboard.press("Enter")
    await expect(node(page, "check").locator("text").first).to_contain_text("<img src=x")
    await node(page, "each[*]").press("Enter")
    await expect(page.locator("#inspector .value .text").first).to_have_text(MARKUP)
    await expect(page.locator("main img, main script")).to_have_count(0)


async def test_a_large_runs_counts_follow_its_page(desk, open_page, monkeypatch):
    monkeypatch.setattr("callsheet.reading.readers.LARGE_RUN", 5)
    body = {"nodes": {"a": {"set": 1, "when": "${item > 0}"}, "ok": {"approval": {"show": 1}}}}
    await (run := await desk.engine.start(flow(m={"map": "${range(3)}", "do": body}), id="r")).wait()
    plain, page = await open_page("operator", java_script_enabled=False), await open_page("operator")
    await plain.goto("run?id=r")
    await expect(node(plain, "m")).to_contain_text("3 running")
    await expect(node(plain, "m[*].a")).to_contain_text("Not counted yet")
    await press(plain, "Count the nodes inside items", "link")
    await page.goto("run?id=r")
    for each in (plain, page):
        await expect(node(each, "m[*].a")).to_contain_text("2 succeeded · 1 skipped")

    whole = "false"  # an empty answer would not do: a poll that overtakes the click stands in for it
    await page.route("**/*whole=true*", lambda it: it.continue_(url=it.request.url.replace("=true", f"={whole}")))
    await node(page, "m[*].ok").click()
    await expect(page.locator("#inspector")).to_contain_text("m[0].ok")
    await expect(node(page, "m[*].ok")).to_contain_text("3 blocked")
    whole = "true"
    await expect(node(page, "m[*].ok")).to_have_attribute("aria-current", "true")
    await run.approve("m[1].ok", user="approver")
    await expect(node(page, "m[*].ok")).to_contain_text("2 blocked · 1 succeeded")


async def test_a_poll_that_overtakes_a_click_brings_what_was_clicked(desk, open_page):
    await (await desk.engine.start(flow(w={"wait": "go"}), id="r")).wait()
    page, held = await open_page("operator"), []
    await page.goto("run?id=r")
    await page.route("**/*task=w*", lambda route: held.append(route), times=1)
    async with page.expect_response(lambda response: "task=w" in response.url) as poll:
        await node(page, "w").click()
    assert (await poll.value).status == 200
    await held[0].continue_()
    await expect(node(page, "w")).to_have_attribute("aria-current", "true")


async def test_it_works_without_javascript_in_chinese_and_dark(desk, open_page):
    run = await desk.settled("refund", CLAIM, "r")
    page = await open_page("approver", java_script_enabled=False)
    await page.locator(".menu summary").click()
    await press(page, "Dark")
    await page.locator(".menu summary").click()
    await press(page, "简体中文")
    await expect(page.locator("html")).to_have_css("background-color", "rgb(14, 16, 20)")
    await page.get_by_text("Approve the refund").click()
    await press(page, "通过")
    await expect(page.get_by_text("已记录你的通过意见。")).to_be_visible()
    assert await run.wait() == "SUCCEEDED"
