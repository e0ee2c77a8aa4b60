"""The inbox, and the page on which an approval is decided."""

from __future__ import annotations

from collections import Counter
from typing import Any

from fastapi import HTTPException, Request, Response

from callsheet.errors import NotFound, Refused
from callsheet.operations.handle import RunHandle
from callsheet.operations.overview import Overview, PutApproval
from callsheet.reading.approvals import OpenApproval
from callsheet.server.access import Approver, Principal, User
from callsheet.server.api.generated import arguments
from callsheet.server.console.forms import Form, form_for, typed
from callsheet.server.console.history import comparisons, content_id, history_of, voided
from callsheet.server.console.language import Objection, language_of
from callsheet.server.console.pages import page_router, posted, redirect, render
from callsheet.server.wire import engine_of

router = page_router()

MOST_LISTED = 50
ACTIONS = ("approve", "reject", "send_back", "jump", "transfer", "delegate", "add_signer", "nudge")


@router.get("/inbox")
async def inbox_page(request: Request, who: User) -> Response:
    engine = engine_of(request)
    if not who.has("approver") and not who.has("viewer"):
        raise HTTPException(403, language_of(request).text("You have no role yet. Ask an admin for one."))
    mine = await engine.inbox(who.name, MOST_LISTED + 1) if who.has("approver") else []
    others, blocked, groups = [], [], Counter[tuple[str, str]]()
    if who.has("viewer"):
        taken = {(each.run, each.task) for each in mine}
        everyone = await engine.inbox(None, MOST_LISTED + 1 + len(mine))
        if len(mine) > MOST_LISTED:  # the rest of this person's own are not for others either
            everyone = [each for each in everyone if each.approvers and who.name not in each.approvers]
        others = [each for each in everyone if (each.run, each.task) not in taken]
        blocked = await engine.blocked(limit=MOST_LISTED)
        groups = await Overview(engine).blocked_counts()
    return render(request, "inbox.html", mine=mine, others=others, blocked=blocked, groups=groups, most=MOST_LISTED)


@router.get("/approval")
async def approval_page(request: Request, who: User, run: str, task: str) -> Response:
    return _page(request, await _open(request, who, run, task), {})


@router.post("/approval")
async def answer(request: Request, who: Approver, run: str, task: str) -> Response:
    form, put = dict(await posted(request)), await _open(request, who, run, task)
    action, approval = form.get("action", ""), put.approval
    if action == "undo":
        kept = {name: text for name, text in form.items() if name not in typed(form)}
        return _page(request, put, kept, _staleness(approval, form))
    try:
        if action not in ACTIONS:
            raise Refused(f"An answer is one of {', '.join(ACTIONS)}.")
        if action != "nudge" and (staleness := _staleness(approval, form)):
            raise staleness
        body = _body(approval, form, is_editor_closed="closed" in request.query_params)
        act = getattr(RunHandle, action)
        await act(engine_of(request).run(run), **arguments(act, body))
    except Refused as refusal:
        return _page(request, await _open(request, who, run, task), form, refusal)
    return redirect("inbox", done="advise" if approval.advises and action != "nudge" else action)


def _staleness(approval: OpenApproval, form: dict[str, str]) -> Objection | None:
    """The engine would refuse too, but a form's fields mean nothing against content that they were not made from."""
    if form.get("seen") == approval.seen:
        return None
    if form.get("advises") and not approval.advises:
        return Objection("Nothing was recorded: you are no longer asked for advice. An answer now would be a decision.")
    if approval.advises and not form.get("advises"):
        return Objection("Nothing was recorded: you are now asked only for advice.")
    if form.get("round") != str(approval.round):
        return Objection("Nothing was recorded: this approval is now in round {n}. Look at it again.", n=approval.round)
    return Objection("Nothing was recorded: this approval has changed since you opened it. Look at it again.")


def _editor(approval: OpenApproval, *, has_turn: bool = True) -> Form:
    return form_for(approval.schema, approval.show, approval.editable if has_turn else [])


def _body(approval: OpenApproval, form: dict[str, str], *, is_editor_closed: bool) -> dict[str, Any]:
    """`round` and `seen` come from the page, so that the engine refuses an answer to what has since changed."""
    action, editor = form["action"], _editor(approval)
    body: dict[str, Any] = {"task": approval.task, "round": form.get("round", ""), "seen": form.get("seen", "")}
    if form.get("comment", "").strip():
        body["comment"] = form["comment"]
    if editor.unplaced(form):
        raise Objection("Nothing was recorded: you changed a field that cannot be edited.")
    if editor.is_changed(form):
        if action != "approve":
            raise Objection("Your edits would be lost: only Approve keeps them. Undo them, or approve.")
        if is_editor_closed:
            raise Objection("Nothing was recorded: the edit box was closed over your edits. Undo them, or approve.")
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


async def _open(request: Request, who: Principal, run: str, task: str) -> PutApproval:
    if (put := await Overview(engine_of(request)).put_approval(run, task, user=who.name)) is None:
        raise NotFound(language_of(request).text("This approval is not waiting for you. It may have been decided."))
    return put


def _page(request: Request, put: PutApproval, form: dict[str, str], refusal: Refused | None = None) -> Response:
    approval, history, has_turn = put.approval, history_of(put.records), put.has_turn
    editor = _editor(approval, has_turn=has_turn)
    filled = editor.filled(form)
    return render(
        request,
        "approval.html",
        422 if refusal else 200,
        approval=approval,
        content=content_id(approval.show),
        history=history,
        voided=voided(approval, history),
        comparisons=comparisons(approval, history, form.get("content")),
        has_turn=has_turn,
        is_asked_again=put.is_asked_again,
        editor=filled,
        is_edited=filled != editor,
        unplaced=editor.unplaced(form),
        form=form,
        error=refusal and language_of(request).explain(refusal),
    )
