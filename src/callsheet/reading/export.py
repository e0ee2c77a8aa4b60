"""One run as one JSON document, for a bug report."""

from __future__ import annotations

import platform
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from importlib import metadata
from itertools import islice
from operator import itemgetter
from typing import TypedDict

from msgspec.structs import asdict
from pydantic_core import from_json, to_json

from callsheet.config.credentials import HEADER_NAMES, HIDDEN, KEY_NAMES, PASSWORD_NAMES
from callsheet.flow.definition import StoredDefinition
from callsheet.flow.values import Json, JsonObject, decode
from callsheet.process.giving_way import give_way, paced
from callsheet.reading import inspection
from callsheet.reading.artifacts import reference
from callsheet.reading.feed_events import every_view
from callsheet.reading.views import EventView, LogView
from callsheet.store.artifacts import ArtifactStore
from callsheet.store.dialect import Row
from callsheet.store.listing import rows_of_run
from callsheet.store.runs import RunStore
from callsheet.store.schema import MIGRATIONS

FORMAT = 1
PAGE = 50
LEFT_OUT = "(left out)"
LIBRARIES = ("callsheet", "pydantic", "pydantic-ai-slim", "apsw", "psycopg", "taskiq")

_CREDENTIAL = re.compile(rf"(?i)({PASSWORD_NAMES}|{KEY_NAMES}|{HEADER_NAMES})s?$")
_NUMERIC_CREDENTIAL = re.compile(rf"(?i)({PASSWORD_NAMES})$")  # a number of tokens is only a count
_CONSTANTS = "x-known"  # the checker's copy, in a schema, of the flow's literal values
# The facts whose text is the engine's or the flow's own. Any other may hold data, as may any that is added later.
_PLAIN_FACTS = frozenset({"reason", "stop", "phase", "undoing", "worker", "error", "forked_from", "cached_by"})


class Export(TypedDict):
    callsheet_export: int
    has_data: bool
    versions: JsonObject
    run: JsonObject
    flow: JsonObject
    tasks: list[JsonObject]
    events: list[EventView]
    data: JsonObject
    logs: list[JsonObject]
    artifacts: list[JsonObject]


def export(store: RunStore, id: str, redact: Callable[[str], str], *, data: bool) -> JsonObject:
    document: JsonObject = {}
    for name, value, pages in _sections(store, id, redact, data=data):
        document[name] = value
        for page in pages:
            (value.update if isinstance(value, dict) else value.extend)(page)
    return document


def export_as_json(store: RunStore, id: str, redact: Callable[[str], str], *, data: bool) -> list[bytes]:
    """In pieces. To encode a large document in one call, or only to free it, would stop every other thread."""
    pieces: list[bytes] = []
    for name, value, pages in _sections(store, id, redact, data=data):
        whole = to_json(value)
        pieces.append(b"%b%b:%b" % (b"," if pieces else b"{", to_json(name), whole[:-1]))
        pieces += (b"," * bool(number) + to_json(page)[1:-1] for number, page in enumerate(filter(None, pages)))
        pieces.append(whole[-1:])
    return [*pieces, b"}"]


def _sections(
    store: RunStore, id: str, redact: Callable[[str], str], *, data: bool
) -> Iterator[tuple[str, Json, Iterable[Json]]]:
    """Each part's name and value. One that grows with the run is empty, and is followed by pages of its contents."""
    head, db = inspection.head_of(store, id), store.db
    clean = partial(_without_credentials, redact=lru_cache(4096)(redact))
    run, errors = asdict(head), set[str]()
    tasks: Iterable[JsonObject] = (
        {"path": path, "state": state, "facts": from_json(facts)}
        for path, state, facts in rows_of_run(db, "tasks", id, ["path"], "state, facts")
    )
    events: Iterable[JsonObject] = (event.to_json() for event in every_view(store, head))
    values = ((ref, decode(body)) for ref, body in rows_of_run(db, "payloads", id, ["hash"], "body"))
    logs: Iterable[JsonObject] = (
        {"task": task} | LogView(*decode(entry)).to_json() for task, _, _, entry in _logs_by_attempt(store, id)
    )
    artifacts: Iterable[JsonObject] = (reference(row).model_dump() for row in ArtifactStore(db).of_run(id) if row.hash)
    if not data:  # what stays is the shape of what happened: states, times, counts, and the types of errors
        run |= {"input": LEFT_OUT, "output": LEFT_OUT, "parked": head.parked and LEFT_OUT}
        tasks = (task | {"facts": _plain(task["facts"], errors)} for task in tasks)
        events = (it | {"payload": _plain(it["payload"], errors), "actor": it["actor"] and LEFT_OUT} for it in events)
        values = ((ref, {"type": it.get("type")}) for ref, it in values if ref in errors and isinstance(it, dict))
        logs = (record | {"message": LEFT_OUT} for record in logs)
        artifacts = ({"size": artifact["size"]} for artifact in artifacts)
    opening = {"callsheet_export": FORMAT, "has_data": data, "versions": _versions(store), "run": run}
    for name, value in clean(opening | {"flow": StoredDefinition(store.spec(head.flow_hash)).spec}).items():
        yield name, value, ()
    yield "tasks", [], map(clean, _pages(tasks))
    yield "events", [], map(clean, _pages(events))
    yield "data", {}, (clean(dict(page)) for page in _pages(values))
    yield "logs", [], map(clean, _pages(logs))
    yield "artifacts", [], map(clean, _pages(artifacts))


def _logs_by_attempt(store: RunStore, id: str) -> Iterator[Row]:
    """In the order in which the attempts started. No index has that."""
    yield from sorted(rows_of_run(store.db, "logs", id, ["task", "ticket", "number"], "entry"), key=itemgetter(1))


def _pages(entries: Iterable[Json]) -> Iterator[list[Json]]:
    rest = paced(entries)
    while page := list(islice(rest, PAGE)):
        yield page


def _versions(store: RunStore) -> JsonObject:
    installed = {name: each.version for name in LIBRARIES for each in metadata.distributions(name=name)}
    system = f"{platform.system()} {platform.machine()}"
    database = {"database": type(store.db).__name__, "schema": len(MIGRATIONS)}
    return installed | {"python": platform.python_version(), "system": system} | database


def _plain(facts: JsonObject, errors: set[str]) -> JsonObject:
    """Adds to `errors` the one that they refer to."""
    if isinstance(ref := facts.get("error"), str):
        errors.add(ref)
    return {name: value if _is_plain(name, value) else LEFT_OUT for name, value in facts.items()}


def _is_plain(name: str, value: Json) -> bool:
    return name in _PLAIN_FACTS or name == "usage" or value is None or isinstance(value, int | float)


def _without_credentials(value: Json, redact: Callable[[str], str]) -> Json:
    if isinstance(value, dict):
        give_way()
        return {
            redact(key): HIDDEN if _is_credential(key, item) else _without_credentials(item, redact)
            for key, item in value.items()
            if key != _CONSTANTS
        }
    if isinstance(value, list | tuple):
        return [_without_credentials(item, redact) for item in value]
    return redact(value) if isinstance(value, str) else value


def _is_credential(key: str, value: Json) -> bool:
    if type(value) is int:
        return _names(_NUMERIC_CREDENTIAL, key)
    is_text = isinstance(value, str) or (isinstance(value, list) and any(isinstance(item, str) for item in value))
    return is_text and _names(_CREDENTIAL, key)


@lru_cache(4096)
def _names(credential: re.Pattern[str], key: str) -> bool:
    return credential.search(key[-100:]) is not None  # the name ends the key, which may be of any length
