"""The page behind a personal link: small enough for a phone, with no script and nothing loaded from elsewhere."""

from __future__ import annotations

from html import escape
from itertools import islice

from fastapi.responses import HTMLResponse

from callsheet.channels.text import fields, printable
from callsheet.operations.handle import MAX_COMMENT
from callsheet.reading.approvals import OpenApproval

MOST_FIELDS = 2000

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Robots-Tag": "noindex, nofollow",
}
_STYLE = """
:root { color-scheme: light dark; font: 17px/1.45 system-ui, sans-serif }
body { max-width: 38rem; margin: 0 auto; padding: 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.3rem } dt, .about { opacity: .7; font-size: .85rem }
dl { border: 1px solid #8886; border-radius: .5rem; padding: .75rem .75rem 0 }
dd { margin: 0 0 .75rem; white-space: pre-wrap }
textarea, button { box-sizing: border-box; width: 100%; font: inherit; padding: .7rem; margin: .3rem 0;
  border: 1px solid #888; border-radius: .5rem }
button[value=approve] { background: #17703a; color: #fff } [role=alert] { border-left: 4px solid #c33; padding: .5rem }
"""


def approval_page(approval: OpenApproval, user: str, *, problem: str = "", comment: str = "") -> HTMLResponse:
    shown = list(islice(fields(approval.show), MOST_FIELDS + 1))
    rows = "".join(f"<dt>{_text(name)}</dt><dd>{_text(value)}</dd>" for name, value in shown[:MOST_FIELDS])
    more = f"<p role=alert>Only the first {MOST_FIELDS:,} fields are shown. Sign in to see the rest.</p>"
    about = f"Run {approval.run}, task {approval.task}, level {approval.level} of {approval.levels}."
    about += f" Signed: {', '.join(approval.signed)}." if approval.signed else ""
    buttons = "".join(
        f'<button name=action value="{escape(action)}">{_text(label)}</button>'
        for action, label in choices(approval).items()
    )
    role = f"advising {approval.advises}, who will decide," if approval.advises else "deciding"
    content = (
        f"<h1>{_text(approval.label or approval.flow)}</h1><p class=about>{_text(about)}</p>"
        + (f"<p role=alert>{_text(problem)}</p>" if problem else "")
        + (f"<dl>{rows}</dl>" if rows else "")
        + (more if len(shown) > MOST_FIELDS else "")
        + f'<form method=post><input type=hidden name=seen value="{approval.seen}">'
        f"<label>Comment<textarea name=comment rows=3 maxlength={MAX_COMMENT}>{_text(comment)}</textarea></label>"
        f"{buttons}</form><p class=about>You are {_text(role)} as {_text(user)}.</p>"
    )
    return _page(content, 409 if problem else 200)


def message_page(message: str, status: int = 200) -> HTMLResponse:
    return _page(f"<h1>{_text(message)}</h1>", status)


def choices(approval: OpenApproval) -> dict[str, str]:
    """Each button's value, as `action` or `action:to`, and its label."""
    if approval.advises:
        return {"approve": "Advise to approve", "reject": "Advise to reject"}
    return {
        "approve": "Approve",
        "reject": "Reject",
        **{f"send_back:{node}": f"Send back to {node}" for node in approval.send_back_to},
        **{f"jump:{node}": f"Approve and jump to {node}" for node in approval.jump_to},
    }


def _text(text: str) -> str:
    return escape(printable(text))


def _page(content: str, status: int) -> HTMLResponse:
    # The title says nothing of the approval, since link previews show it.
    return HTMLResponse(
        "<!doctype html><html lang=en><meta charset=utf-8>"
        '<meta name=viewport content="width=device-width, initial-scale=1">'
        f"<title>Approval</title><style>{_STYLE}</style><main>{content}</main></html>",
        status,
        _HEADERS,
    )
