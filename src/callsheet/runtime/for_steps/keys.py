"""Claiming business keys. A key's row only points at a task: whether the effect happened is read from that task."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import TypeAlias, cast

from callsheet import paths
from callsheet.core import keys
from callsheet.core.commands import Command
from callsheet.core.run import Loan, Run
from callsheet.core.task import Task
from callsheet.errors import NotFound
from callsheet.executors.business_keys import BusinessKey
from callsheet.executors.services import KeyAnswer
from callsheet.flow.values import digest
from callsheet.paths import COMPENSATE
from callsheet.states import SUCCEEDED
from callsheet.store.dialect import Dialect
from callsheet.store.families import FamilyStore
from callsheet.store.keys import Claim, KeyStore
from callsheet.store.runs import RunStore

# Gives a run, or None if it has been deleted.
Load: TypeAlias = Callable[[str], Run | None]
# The writes that a compensation is for, each with its own key if it has one.
ToUndo: TypeAlias = dict[Task, Claim | None]


def claim(db: Dialect, load: Load, peek: Load, command: Command, key: BusinessKey) -> KeyAnswer:
    """`load` locks and `peek` does not. To lock any run but the holder's, or before its key, could deadlock."""
    store, load, peek = KeyStore(db), cache(load), cache(peek)
    mine = Claim(_row_for(store, load, key, command), command.run, command.task, command.round, command.undos, 0)
    subject, is_undoing, _ = command.task.rpartition(COMPENSATE)
    is_unowned = is_undoing and not command.overrules_key and not store.of_tasks(command.run, [subject])
    if is_unowned and _was_given_for_a_key(peek(command.run), subject):
        return KeyAnswer("unowned", command.request_id, command.run, subject)
    held = store.claim_if_free(mine)
    if not RunStore(db).is_stored(command.run, command.run_span):  # or the key would point into its namesake
        raise NotFound(f"The step's key was not claimed: run {command.run} has been deleted.")
    to_undo = _to_undo(store, run, subject) if is_undoing and (run := peek(command.run)) else {}
    is_mine = (held.run, held.task, held.round, held.standing) == (mine.run, mine.task, mine.round, None)
    was_done = held.standing in ("done", "erased")
    lender = None  # once a run is deleted, one that is found by its id is a namesake
    if held.standing is None and not is_mine:
        held = _last_word(held, lender := load(held.run), mine)
        was_done = held.standing == "done"
    standing = cast("keys.Standing", held.standing or "free")
    if standing == "done" and to_undo:
        standing = _undoes(held, lender, command.run, to_undo)
    elif standing in keys.UNSETTLED and _waits_for(peek, held, command):
        standing = "circular"
    if command.overrules_key and standing in keys.NEEDS_A_PERSON:
        standing = "free"
    # Undoing work that was done since is a new effect, which the service must not take for a repeat.
    generation = held.generation + bool(was_done and to_undo and standing == "free")
    if standing == "done":
        if to_undo:
            store.set_undid(held.key, _with(held.undid, to_undo))
        if lender:
            _lend(db, lender, held, mine)
    elif standing in ("free", "doubtful") and (to_undo or not is_mine):
        store.replace(replace(mine, generation=generation, undid=_with(None, to_undo)))
    keyed_id = digest(f"{held.key}:{generation}".encode())
    return KeyAnswer(standing, keyed_id, held.run, held.task, held.output if standing == "done" else None)


def settle(db: Dialect, load: Load, runs: Collection[str]) -> None:
    """Moves the record into the keys' own rows, in the transaction that deletes these runs."""
    load = cache(load)
    for held in KeyStore(db).held_by(runs):
        word = _last_word(held, load(held.run))
        KeyStore(db).replace(replace(word, standing="doubtful") if word.standing in keys.UNSETTLED else word)


def _was_given_for_a_key(run: Run | None, path: str) -> bool:
    return run is not None and run.at(path).supplied and keys.is_keyed(run.at(path).node)


def _to_undo(store: KeyStore, run: Run, subject: str) -> ToUndo:
    tasks = keys.work_to_undo(run, run.at(subject))
    keyed = [task.path for task in tasks if keys.is_keyed(task.node)]
    claims = {held.task: held for held in store.of_tasks(run.id, keyed)} if keyed else {}
    return {task: claims.get(task.path) for task in tasks}


def _undoes(held: Claim, lender: Run | None, run: str, to_undo: ToUndo) -> keys.Standing:
    undid, holder = json.loads(held.undid or "{}"), lender.at(held.task) if lender else None
    answers = {
        ("done" if undid[own.key] >= own.generation else "free")
        if own and own.key in undid
        else keys.undid(holder, write, in_one_run=held.run == run)
        for write, own in to_undo.items()
    }
    return "free" if "free" in answers else "undid_other" if "undid_other" in answers else "done"


def _waits_for(peek: Load, held: Claim, asking: Command) -> bool:
    """Whether the key stays unsettled until the task that asks has ended, by way of other keys."""
    holders = [(held.run, held.task)]
    for id, path in holders:
        with suppress(NotFound):  # its run has been deleted, and this is a namesake
            if (run := peek(id)) and (container := keys.deciding(run.at(path))):
                if id == asking.run and paths.is_below(asking.task, container.path):
                    if (id, path) != holders[0]:  # for that one, `keys.standing` has allowed for the asker
                        return True
                else:
                    holders += keys.awaited_in(run, container).difference(holders)
    return False


def _with(undid: str | None, to_undo: ToUndo) -> str | None:
    more = {own.key: own.generation for own in to_undo.values() if own}
    return json.dumps(json.loads(undid or "{}") | more) if more else undid


def _row_for(store: KeyStore, load: Load, key: BusinessKey, command: Command) -> str:
    """A new one goes under the step's first name, where workers that have yet to learn of a renaming look."""
    for own in store.of_tasks(command.run, [command.task]) if command.in_doubt else ():
        if own.round == command.round:
            return own.key  # whatever the step's `key` gives now, or the request id would change
    steps = [name.encode() for name in key.steps]
    # Schema 1 ran the name and the key together, and its rows hold too little to be hashed again.
    found = [
        earlier
        for earlier in store.existing([digest(step + spelling) for step in steps for spelling in key.spellings])
        if earlier.standing is not None or _step_of(load(earlier.run), earlier.task) in (None, *key.steps)
    ]
    rows = [digest(b"\0".join((step, key.by_value))) for step in steps]
    if len(rows) > 1:
        found += sorted(store.existing(rows), key=lambda held: rows.index(held.key))
    if len(found) > 1:  # it was claimed under several names, and is free only if it is under all
        found.sort(key=lambda held: (held.standing or _last_word(held, load(held.run)).standing) == "free")
    return found[0].key if found else rows[0]


def _step_of(run: Run | None, path: str) -> str | None:
    return None if run is None else keys.step_of(run.at(path))


def _lend(db: Dialect, lender: Run, held: Claim, borrower: Claim) -> None:
    if lender.root.state != SUCCEEDED and keys.undoers_of(lender, lender.at(held.task)):
        FamilyStore(db).lend(held.run, [Loan(held.task, held.round, borrower.run, borrower.task)])
        RunStore(db).outdate(held.run)  # its owner may already have decided to undo it, and not yet committed


def _last_word(held: Claim, run: Run | None, asking: Claim | None = None) -> Claim:
    """The claim with its holder's standing, and its result or the generation that the next holder has."""
    if run is None:  # claimed by an abandoned attempt, after its run was deleted
        return replace(held, standing="doubtful")
    holder = run.at(held.task)
    if keys.still_undoes(run, holder, held.round):
        return replace(held, standing="done", output=run.encode(run.read(holder.previous)))
    asker = asking.task if asking and asking.run == held.run else None
    # Its own fallback, or its own later round, which the core has let start.
    is_successor = asker is not None and (asker == held.task or paths.is_below(asker, held.task))
    for_undoing = asking is not None and COMPENSATE in asking.task
    standing = "free" if is_successor else keys.standing(run, holder, held.round, for_undoing=for_undoing, asker=asker)
    if standing == "done":
        return replace(held, standing=standing, output=run.encode(run.output(holder)))
    was_undone = standing not in keys.UNSETTLED and keys.undos(holder) > held.undos
    return replace(held, standing=standing, generation=held.generation + was_undone)
