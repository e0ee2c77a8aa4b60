"""Checking a flow that arrives as text. It reaches no file or module, only what the engine already has."""

from __future__ import annotations

import difflib
import sys
from collections.abc import Mapping
from typing import Any

from callsheet.catalog.resources import missing_resources
from callsheet.config import Config
from callsheet.core.structure import walk
from callsheet.errors import Refused, did_you_mean
from callsheet.flow.define import define
from callsheet.flow.definition import Definition
from callsheet.flow.documents import MAX_FILE_BYTES, parse_document
from callsheet.flow.faults import Fault, FlowError, Source
from callsheet.flow.names import check_name
from callsheet.flow.nodes import Agent
from callsheet.flow.steps import Step
from callsheet.flow.values import Json


def check_draft(
    text: str, is_json: bool, deployed: Mapping[str, Definition], current: Mapping[str, Definition], config: Config
) -> Definition:
    """Steps come from the `deployed` flows, and sub-flows from the `current` ones."""
    if len(text.encode()) > MAX_FILE_BYTES:
        raise Refused("A flow may be at most 1 MiB. Pass data as input, or split off sub-flows.")
    document, source = parse_document(text, Source(), is_json=is_json)
    steps, ambiguous = _offered_steps(deployed, document.get("flow"))
    try:
        flow = define(document, steps=steps, models=_models_beside(steps), flows=current, source=source)
    except FlowError as error:
        remark = Fault(None, None, "A published flow can use only the steps and flows that the server has loaded.")
        raise FlowError([*error.faults, remark] if "modules" in str(error) else error.faults) from None
    check_name(flow.name, "A flow's name")
    problems = [
        f"several flows on this server have a different step named '{name}'. Rename one of them."
        for name in flow.spec["steps"]
        if name in ambiguous
    ]
    if problems := problems + unconfigured(flow, config):
        raise FlowError(Fault(None, None, problem) for problem in problems)
    return flow


def unconfigured(flow: Definition, config: Config) -> list[str]:
    problems = [f"the server's {problem}" for problem in missing_resources(flow, config)]
    for node in walk(flow.root):
        if isinstance(node, Agent) and node.model not in config.models:
            hint = did_you_mean(node.model, config.models)
            problems.append(f"the server's callsheet.toml has no [models.{node.model}].{hint}")
    return problems


def diff(old: Definition | None, new: Definition) -> str:
    """A unified diff of the two in canonical YAML, so that layout and comments make no difference."""
    from callsheet.flow.export import to_yaml

    def lines(flow: Definition) -> list[str]:
        inner = [Definition(body, {}) for body in flow.spec["flows"].values()]
        return "---\n".join(to_yaml(each, ()) for each in (flow, *inner)).splitlines(keepends=True)

    before, name = (lines(old), f"{old.name}@{old.hash[:8]}") if old else ([], "(none)")
    return "".join(difflib.unified_diff(before, lines(new), name, f"{new.name}@{new.hash[:8]}"))


def _offered_steps(deployed: Mapping[str, Definition], name: Json) -> tuple[dict[str, Step[..., Any]], set[str]]:
    """A flow's own steps hide others of the same name. Also gives the names that could mean two steps."""
    steps: dict[str, Step[..., Any]] = {}
    ambiguous = {
        key for flow in deployed.values() for key, step in flow.steps.items() if steps.setdefault(key, step) is not step
    }
    own = deployed[name].steps if isinstance(name, str) and name in deployed else {}
    return steps | own, ambiguous - own.keys()


def _models_beside(steps: Mapping[str, Step[..., Any]]) -> dict[str, Any]:
    """The Pydantic models in the modules that define the steps."""
    from pydantic import BaseModel

    modules = [sys.modules.get(getattr(step.fn, "__module__", "")) for step in steps.values()]
    return {
        name: value
        for module in filter(None, modules)
        for name, value in vars(module).items()
        if isinstance(value, type) and value is not BaseModel and issubclass(value, BaseModel)
    }
