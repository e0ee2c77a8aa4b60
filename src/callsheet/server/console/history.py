"""What has been done to one approval, and how its content has changed."""

from __future__ import annotations

from dataclasses import dataclass

from callsheet.flow.values import Json, digest, encode
from callsheet.reading.approvals import AuditRecord, OpenApproval
from callsheet.server.console.changes import Change, changes


@dataclass(slots=True)
class Entry:
    """`is_void` is true of a signature that a later edit took back."""

    record: AuditRecord
    edits: list[Change]
    is_void: bool = False


def history_of(records: list[AuditRecord]) -> list[Entry]:
    """In the run's own order, since workers' clocks differ."""
    entries: list[Entry] = []
    standing: dict[tuple[int, str | None], list[Entry]] = {}
    for record in sorted(records, key=lambda record: record.seq):
        entries.append(Entry(record, [] if record.edited is None else changes(record.shown, record.edited)))
        if record.action == "approve":
            standing.setdefault((record.round, record.actor), []).append(entries[-1])
        elif record.action == "void" and (signatures := standing.get((record.round, record.to))):
            signatures.pop(0).is_void = True  # the oldest: an editor's new signature is recorded before this
    return entries


def voided(approval: OpenApproval, history: list[Entry]) -> list[str]:
    """Those who signed in this round, and whose signatures no longer count."""
    names = (each.record.actor for each in history if each.is_void and each.record.round == approval.round)
    return [name for name in dict.fromkeys(names) if name and name not in approval.signed]


def content_id(content: Json) -> str:
    return digest(encode(content))


def comparisons(approval: OpenApproval, history: list[Entry], opened: str | None) -> dict[str, list[Change]]:
    """How the content differs from the one `opened`, from the last round's, and from what this round began with."""
    records, is_unseen = [each.record for each in history], opened not in (None, content_id(approval.show))
    sources = {
        "unseen": (each for each in records if is_unseen and content_id(each.shown) == opened),
        "changes": (each for each in reversed(records) if each.round < approval.round),
        "edits": (each for each in records if each.round == approval.round and each.edited is not None),
    }
    firsts = {name: next(each, None) for name, each in sources.items()}
    found = {name: changes(record.shown, approval.show) for name, record in firsts.items() if record}
    return {name: each for name, each in found.items() if name == "unseen" or each != found.get("unseen")}
