"""Who may open what, and what other sites and users' text cannot do."""

import pytest

from callsheet.server.app import access_table
from tests.console.desk import CLAIM, MARKUP, PREFIX, Reader

NEEDS = {
    "nothing": "GET static/{name}, GET signin, POST signin, POST preferences",
    "user": "GET , POST signout, GET inbox, GET approval",
    "viewer": "GET runs, GET run, GET flows, GET flow, GET operations",
    "approver": "POST approval",
    "operator": "GET bulk, POST bulk, POST command, GET resolve, POST resolve, GET blocked, POST blocked, GET signal, "
    "POST signal, POST budget, GET fork, POST fork, GET start, POST start, POST reset",
}
ROUTES = {tuple(route.split(" ")): needs for needs, routes in NEEDS.items() for route in routes.split(", ")}


async def test_each_page_needs_its_role(desk):
    table = {(method, path): needs for method, path, needs in access_table(desk.app) if path.startswith("/console/")}
    assert table == {(method, f"/console/{page}"): needs for (method, page), needs in ROUTES.items()}
    lacking = {"viewer": "approver", "approver": "viewer", "operator": "viewer"}
    for (method, page), needs in ROUTES.items():
        if needs != "nothing":
            assert (await desk.http.request(method, page)).headers["location"].startswith("signin"), page
        if needs in lacking:
            assert (await desk.http.request(method, page, headers=desk.headers(lacking[needs]))).status_code == 403


async def test_an_approver_sees_only_their_own(desk):
    await desk.settled("echo", {"texts": ["secret"]}, "r")
    assert "secret" in (await desk.get("inbox", "approver")).text
    assert "secret" not in (await desk.get("inbox", "other")).text
    assert (await desk.get("inbox", "roleless")).status_code == 403
    for user in ("other", "roleless"):
        real, missing = [await desk.get("approval", user, run=run, task="check") for run in ("r", "none")]
        assert (real.status_code, Reader(real).text) == (404, Reader(missing).text)
    refused = await desk.post("approval", {"action": "approve"}, "other", run="r", task="check")
    assert refused.status_code == 404 and "secret" not in refused.text


@pytest.mark.parametrize("header", [{"Sec-Fetch-Site": "same-site"}, {"Origin": "http://elsewhere"}])
async def test_no_form_takes_a_post_from_another_site(desk, header):
    await desk.post("signin", {"token": desk.tokens["operator"]}, None)
    assert (await desk.get("runs", None)).status_code == 200
    posts = [page for method, page in ROUTES if method == "POST"]
    assert {page: (await desk.http.post(page, headers=header)).status_code for page in posts} == dict.fromkeys(
        posts, 403
    )


async def test_signing_in_returns_only_to_the_console(desk):
    assert (await desk.http.get(f"http://desk{PREFIX}/")).headers["location"] == "console/"
    assert (await desk.get("run", None, id="a")).headers["location"] == "signin?back=run%3Fid%3Da"
    assert (await desk.post("signin", {"token": "cs_wrong"}, None)).status_code == 401
    for back, target in {"run?id=a": "run?id=a", "//elsewhere": "./", "https://elsewhere": "./", "\\x": "./"}.items():
        answer = await desk.post("signin", {"token": desk.tokens["viewer"], "back": back}, None)
        assert answer.headers["location"] == target
    await desk.post("signout", user=None)
    assert (await desk.get("runs", None)).status_code == 303


async def test_markup_shows_as_text_on_every_page(desk):
    await desk.settled("echo", {"texts": [f"fail {MARKUP}"]}, f"fail {MARKUP}")
    await desk.settled("echo", {"texts": [MARKUP]}, MARKUP)
    await (await desk.settled("refund", CLAIM, "r")).send_back("review", user="other", to="offer", comment=MARKUP)
    await desk.engine.run("r").wait()
    pages = [
        *(("runs", {}), ("inbox", {}), ("flows", {}), ("start", {"flow": "echo"}), ("bulk", {"command": "cancel"})),
        *(("run", {"id": MARKUP, "view": view, "task": "each"}) for view in ("graph", "timeline", "events")),
        *(("flow", {"name": "echo", "view": view}) for view in ("picture", "versions")),
        *((page, {"run": f"fail {MARKUP}", "task": "each[0]"}) for page in ("resolve", "fork")),
        ("approval", {"run": MARKUP, "task": "check"}),
        ("approval", {"run": "r", "task": "review"}),
        ("blocked", {"flow": "echo", "reason": "human"}),
        ("run", {"id": f"no {MARKUP}"}),
    ]
    for page, query in pages:
        response = await desk.get(page, **query)
        read = Reader(response)
        assert "<img src=x onerror=alert(1)></text>" in read.text, page
        assert "default-src 'none'; script-src 'self'; style-src 'self'" in response.headers["content-security-policy"]
        loaded = [attrs.get("src", "inline") for tag, attrs in read.tags if tag in ("img", "script", "style")]
        assert all(source.startswith("static/") for source in loaded), page
        assert not [name for _, attrs in read.tags for name in attrs if name == "style" or name.startswith("on")], page
