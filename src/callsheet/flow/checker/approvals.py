"""An approval's keys: who is asked, how they are reached, and where they may send the flow."""

from __future__ import annotations

from contextlib import suppress

from callsheet.flow.checker import readers
from callsheet.flow.checker.keys import Key, Site, read_keys, shown
from callsheet.flow.checker.scope import ABSENT, Scope
from callsheet.flow.faults import Malformed
from callsheet.flow.nodes import MAX_SIGNERS
from callsheet.flow.schema_parts import STR, list_of, union
from callsheet.flow.values import Json, JsonObject

NOT_ON_TOOLS = ("show", "on_reject", "send_back_to", "jump_to")
_PEOPLE = union([list_of(STR), STR])


def _people(written: Json, site: Site) -> Json:
    if readers.is_dynamic(written):
        return readers.template(written, site)
    listed = [written] if isinstance(written, str) else written
    if not isinstance(listed, list) or not listed:
        raise Malformed(f"expected a list of names, got {shown(written)}.")
    return readers.template([readers.text(person, site) for person in listed], site)


def _need(written: Json, site: Site) -> Json:
    if written in ("any", "all"):
        return written
    with suppress(Malformed):
        if (count := readers.at_least(1)(written, site)) <= MAX_SIGNERS:
            return "any" if count == 1 else count
    raise Malformed(f"expected any, all or a whole number from 1 to {MAX_SIGNERS:,}, got {shown(written)}.")


def _levels(written: Json, site: Site) -> list[JsonObject]:
    if not isinstance(written, list) or not written:
        raise Malformed(f"expected a list of levels, each with 'approvers', got {shown(written)}.")
    levels: list[JsonObject] = []
    for index, level in enumerate(written):
        try:
            levels.append(read_keys(level, site.at(index), LEVEL))
        except Malformed as error:
            site.at(index).give_up(str(error))
            levels.append({})
    return levels


def _delay(written: Json, site: Site) -> float:
    if (seconds := readers.duration(written, site)) <= 0:
        raise Malformed("this must be longer than zero. Write a time such as 4h.")
    return seconds


def _distinct(written: Json, site: Site) -> list[str]:
    return list(dict.fromkeys(readers.names(written, site)))


def _notify(written: Json, site: Site) -> list[str]:
    """A name is a step's if there is one, and otherwise a channel's, which is no part of the flow."""
    was_unsafe = site.node.unsafe
    found = [readers.step(name, site) if name in site.catalog.steps else name for name in _distinct(written, site)]
    site.node.unsafe = was_unsafe  # a notice is sent apart from the flow's own work
    return found


_SIGNERS = {"approvers": Key(_people), "need": Key(_need, "any")}
LEVEL = _SIGNERS | {"when": Key(readers.condition, True)}
ESCALATION = {"after": Key(_delay, required="how long to wait, such as 1d"), "to": Key(_people, required="a name")}

KEYS = {
    "show": Key(readers.template, None),
    **_SIGNERS,
    "levels": Key(_levels),
    "allow_starter": Key(readers.flag, True),
    "send_back_to": Key(_distinct, []),
    "jump_to": Key(_distinct, []),
    "remind": Key(_delay),
    "escalate": Key(lambda written, site: read_keys(written, site, ESCALATION)),
    "notify": Key(_notify, []),
    "on_reject": Key(readers.one_of("fail", "continue"), "fail"),
    "timeout": Key(readers.timeout),
}


def type_asking(scope: Scope) -> None:
    """Checks who is asked, by an approval node or for a tool."""
    asking = scope.node.spec.get("approval", {})
    _type_level(scope, "approval")
    for index in range(len(asking.get("levels", ()))):
        place = ("approval", "levels", index)
        condition = scope.value_at(*place, "when")
        is_guarded = scope.condition(*place, "when") and condition is not ABSENT
        _type_level(scope.given(condition) if is_guarded else scope, *place)
    for key in _SIGNERS if "levels" in asking else ():
        if key in asking:
            scope.fault(("approval", key), f"'{key}' has no effect beside 'levels'. Move it into a level.")
    scope.expect(_PEOPLE, "approvers, which are names", "approval", "escalate", "to")


def _type_level(scope: Scope, *place: str | int) -> None:
    scope.expect(_PEOPLE, "approvers, which are names", *place, "approvers")
    is_open = all(scope.value_at(*place, key) is ABSENT for key in ("approvers", "levels"))
    if is_open and scope.value_at(*place, "need") == "all" and not scope.is_broken(*place, "approvers"):
        scope.fault((*place, "need"), "without 'approvers' anyone may sign, so 'all' never could. List them.")
