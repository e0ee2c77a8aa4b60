"""Claiming business keys. A key's row only points at a task: whether the effect happened is read from that task."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache
from typing import TypeAlias, cast

from callsheet import paths
from callsheet.core import keys
from callsheet.core.commands import Command
from callsheet.core.run import Loan, Run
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

# Gives a run, locked, or None if it has been deleted.
Load: TypeAlias = Callable[[str], Run | None]


def claim(db: Dialect, load: Load, command: Command, key: BusinessKey) -> KeyAnswer:
    store, load = KeyStore(db), cache(load)
    # Undoing an effect that was made anew is a new effect too, though its key is the same.
    subject = command.task.removesuffix(COMPENSATE)
    generation = 0 if subject == command.task else store.generation_of(command.run, subject)
    if generation is None and not command.overrules_key and _was_given_for_a_key(load(command.run), subject):
        return KeyAnswer("unowned", command.request_id, command.run, subject)
    row = _row_for(store, load, key, generation or 0)
    mine = Claim(row, command.run, command.task, command.round, command.undos, 0)
    held = store.claim_if_free(mine)
    if not RunStore(db).is_stored(command.run, command.run_span):  # or the key would point into its namesake
        raise NotFound(f"The step's key was not claimed: run {command.run} has been deleted.")
    is_mine = (held.run, held.task, held.round, held.standing) == (mine.run, mine.task, mine.round, None)
    if held.standing is None and not is_mine:
        held = _last_word(held, lender := load(held.run), mine)
        if held.standing == "done" and lender is not None:
            _lend(db, lender, held, mine)
    standing = cast("keys.Standing", held.standing or "free")
    if command.overrules_key and standing in keys.NEEDS_A_PERSON:
        standing = "free"
    if not is_mine and standing in ("free", "doubtful"):
        store.replace(replace(mine, generation=held.generation))
    request_id = digest(f"{held.key}:{held.generation}".encode())
    return KeyAnswer(standing, request_id, held.run, held.task, held.output)


def settle(db: Dialect, load: Load, runs: Collection[str]) -> None:
    """Moves the record into the keys' own rows, in the transaction that deletes these runs."""
    load = cache(load)
    for held in KeyStore(db).held_by(runs):
        word = _last_word(held, load(held.run))
        KeyStore(db).replace(replace(word, standing="doubtful") if word.standing in keys.UNSETTLED else word)


def _was_given_for_a_key(run: Run | None, path: str) -> bool:
    return run is not None and run.at(path).supplied and keys.is_keyed(run.at(path).node)


def _row_for(store: KeyStore, load: Load, key: BusinessKey, generation: int) -> str:
    """A new one goes under the step's first name, where workers that have yet to learn of a renaming look."""
    steps = [name.encode() for name in key.steps]
    found: list[Claim] = []
    if not generation:
        # Schema 1 ran the name and the key together, and its rows hold too little to be hashed again.
        for earlier in store.existing([digest(step + spelling) for step in steps for spelling in key.spellings]):
            if earlier.standing is not None or _step_of(load(earlier.run), earlier.task) in (None, *key.steps):
                found.append(earlier)
    rows = [digest(b"\0".join((step, key.by_value, b"%d" % generation))) for step in steps]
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
    for_undoing = asking is not None and asking.task.endswith(COMPENSATE)
    standing = "free" if is_successor else keys.standing(run, holder, held.round, for_undoing=for_undoing, asker=asker)
    if standing == "done":
        return replace(held, standing=standing, output=run.encode(run.output(holder)))
    was_undone = standing not in keys.UNSETTLED and keys.undos(holder) > held.undos
    return replace(held, standing=standing, generation=held.generation + was_undone)
