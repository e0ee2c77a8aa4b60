"""The two keys that reach across runs: `memory` and `cache`."""

from __future__ import annotations

from dataclasses import replace

from callsheet.flow.checker import readers
from callsheet.flow.checker.draft import Draft
from callsheet.flow.checker.keys import Site, shown
from callsheet.flow.checker.scope import Scope
from callsheet.flow.faults import Malformed, Source
from callsheet.flow.fingerprint import Unkeyable
from callsheet.flow.namespaces import parts_of
from callsheet.flow.schema_parts import INT, STR, union
from callsheet.flow.team_compiler import takes_turns
from callsheet.flow.teams import ARGS
from callsheet.flow.template import ExpressionError
from callsheet.flow.values import Json, JsonObject, Violation


def read_memory(written: Json, site: Site) -> JsonObject:
    if not isinstance(written, dict):
        raise Malformed(
            f'expected names with namespaces, such as {{user: "user:${{input.id}}"}}, got {shown(written)}.'
        )
    declared = {}
    for name, value in written.items():
        at = site.at(str(name))
        try:
            readers.fixed_text(name, at)
            parts_of(readers.prose(value, at))
            declared[name] = readers.template(value, at)
        except (Malformed, Violation, ExpressionError) as error:
            at.give_up(str(error))
        if any(read.path[0] == ARGS for read in site.node.reads_under(*at.place)):
            at.fault(f"'{ARGS}' is chosen by a model, which could then name anyone's memory. Use the run's own data.")
    return dict(sorted(declared.items()))


def type_memory(scope: Scope) -> None:
    for name, written in scope.node.spec.get("memory", {}).items():
        parts = [] if scope.is_broken("memory", name) else parts_of(written)
        for part in parts:
            each = replace(scope, node=Draft(scope.node.where, spec={"memory": {name: part}}))
            each.expect(union([STR, INT]), "a namespace, whose parts are text or whole numbers", "memory", name)


def read_cache(written: Json, site: Site) -> float:
    if site.node.kind not in ("call", "http", "agent"):
        raise Malformed(f"'cache' has no effect on '{site.node.kind}'. Move it to a call, http or agent node.")
    if (seconds := readers.duration(written, site)) <= 0:
        raise Malformed("a cache must last longer than zero. Write a time such as 1h, or leave it out.")
    return seconds


def settle_cached_call(spec: JsonObject, site: Site) -> None:
    if "cache" not in spec or "call" not in spec:
        return
    step = site.catalog.used_steps[spec["call"]]
    if step.spec.resumable is not None:
        cause = "an adapted agent's instructions and tools cannot be part of a key"
        site.at("cache").fault(f"{cause}, so a result could outlive them. Remove 'cache'.")
        return
    try:
        step.fingerprint  # noqa: B018  (taken now, before any call can change what the step holds)
    except Unkeyable as held:
        fix = "Reach it through cs.context().deps or a module, or remove 'cache'."
        site.at("cache").fault(f"step '{step.name}' holds {held}, which cannot be part of a key. {fix}")


def check_cache(node: Draft, source: Source) -> None:
    if "cache" not in node.spec:
        return
    if takes_turns(node.spec.get("agent", {})):
        cause = "an agent with tools, several models or max_input_tokens is not one request. Cache its tools instead."
    elif node.unsafe:
        cause = "this is unsafe to repeat, so it has an effect that a reused result would leave out. Remove 'cache'."
    elif node.where[-1] == "compensate":
        cause = "a reused result would undo nothing. Remove 'cache'."
    else:
        return
    source.report((*node.where, "cache"), cause)
