"""The inbox, and the page on which an approval is decided."""

from __future__ import annotations

from collections import Counter
from typing import Any

from fastapi import HTTPException, Request, Response

from callsheet.engine.operations.approvals import AuditRecord, OpenApproval
from callsheet.engine.reading.involvement import is_involved
from callsheet.errors import NotFound, Refused
from callsheet.server.access import Approver, Principal, User
from callsheet.server.api.approvals import ACTIONS, decide
from callsheet.server.console.changes import Change, changes
from callsheet.server.console.forms import form_for
from callsheet.server.console.language import language_of
from callsheet.server.console.pages import page_router, posted, redirect, render
from callsheet.server.wire import engine_of

router = page_router()

MOST_LISTED = 50


@router.get("/inbox")
async def inbox_page(request: Request, who: User) -> Response:
    engine = engine_of(request)
    if not who.has("approver") and not who.has("viewer"):
        raise HTTPException(403, language_of(request).text("You have no role yet. Ask an admin for one."))
    mine = await engine.inbox(who.name, MOST_LISTED + 1) if who.has("approver") else []
    others, blocked = [], []
    if who.has("viewer"):
        taken = {(each.run, each.task) for each in mine}
        everyone = await engine.inbox(None, MOST_LISTED + 1 + len(mine))
        if len(mine) > MOST_LISTED:  # the rest of this person's own are not for others either
            everyone = [each for each in everyone if each.approvers and who.name not in each.approvers]
        others, blocked = [each for each in everyone if (each.run, each.task) not in taken], await engine.blocked()
    groups = Counter((each.flow, each.reason) for each in blocked)
    return render(request, "inbox.html", mine=mine, others=others, blocked=blocked, groups=groups, most=MOST_LISTED)


@router.get("/approval")
async def approval_page(request: Request, who: User, run: str, task: str) -> Response:
    return await _page(request, who, await _open(request, who, run, task), {})


@router.post("/approval")
async def answer(request: Request, who: Approver, run: str, task: str) -> Response:
    form, approval = dict(await posted(request)), await _open(request, who, run, task)
    action = form.get("action", "")
    try:
        if action not in ACTIONS:
            raise Refused(f"An answer is one of {', '.join(ACTIONS)}.")
        await decide(request, who, run, action, ACTIONS[action][0].model_validate(_body(approval, form), strict=False))
    except Refused as refusal:
        return await _page(request, who, approval, form, str(refusal))
    return redirect("inbox", done=action)


def _body(approval: OpenApproval, form: dict[str, str]) -> dict[str, Any]:
    """`round` and `seen` come from the page, so that the engine refuses an answer to what has since changed."""
    action, editor = form["action"], form_for(approval.schema, approval.show)
    body: dict[str, Any] = {"task": approval.task, "round": form.get("round", ""), "seen": form.get("seen", "")}
    if form.get("comment", "").strip():
        body["comment"] = form["comment"]
    if form.get("seen") == approval.seen and editor.is_changed(form):
        if action != "approve":
            raise Refused("Your edits would be lost: only Approve keeps them. Undo them, or approve.")
        body["value"] = editor.value(form)
    if action == "send_back":
        body["to"] = form.get("back_to", "") + (f"[{form['item']}]" if form.get("item") else "")
    elif action == "jump":
        body["to"] = form.get("jump_to", "")
    elif action in ("transfer", "delegate", "add_signer"):
        body["to"] = form.get("person", "").strip()
    if action == "add_signer":
        body["position"] = form.get("position", "beside")
    return body


async def _open(request: Request, who: Principal, run: str, task: str) -> OpenApproval:
    if not who.has("viewer") and not await _has_turn(request, who, run, task):
        raise NotFound(language_of(request).text("This approval is not waiting for you. It may have been decided."))
    return await engine_of(request).run(run).approval(task)


async def _has_turn(request: Request, who: Principal, run: str, task: str) -> bool:
    return who.has("approver") and await is_involved(engine_of(request), run, task, who.name, now=True)


async def _page(
    request: Request, who: Principal, approval: OpenApproval, form: dict[str, str], error: str | None = None
) -> Response:
    history = [each for each in await engine_of(request).audit(run=approval.run) if each.task == approval.task]
    editor = form_for(approval.schema, approval.show)
    return render(
        request,
        "approval.html",
        422 if error else 200,
        approval=approval,
        history=history,
        changes=_changes(approval, history),
        has_turn=await _has_turn(request, who, approval.run, approval.task),
        editor=editor.filled(form) if form.get("seen") == approval.seen else editor,
        is_edited=form.get("seen") == approval.seen and editor.is_changed(form),
        form=form,
        error=error,
    )


def _changes(approval: OpenApproval, history: list[AuditRecord]) -> list[Change] | None:
    """Since the last round, or else since an earlier signer's edit. None if there was neither."""
    earlier = [each for each in history if each.round < approval.round][-1:]
    edited = [each for each in history if each.edited is not None][:1]
    return next((changes(each.shown, approval.show) for each in (*earlier, *edited)), None)
