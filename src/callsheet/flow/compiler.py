"""Turns a spec into the nodes that the core walks. It needs no live step, so any process can read a stored run.

A spec is shaped like a flow file, with types as JSON Schema, durations in seconds, and keys at their default left
out. The checker adds `needs` to blocks, `editable` to nodes whose value a person may supply, `params` and `gives` to
a team's members, `operands` to nodes whose expressions must know their types, and
`returns`, `unsafe`, `steps`, `flows` and `format` to flows.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from callsheet.errors import Refused
from callsheet.flow import nodes, unset
from callsheet.flow.budget import stricter
from callsheet.flow.contract import Contract
from callsheet.flow.inference import with_operands
from callsheet.flow.namespaces import parts_of
from callsheet.flow.nodes import DEFAULT_TIMEOUT, FlowBlock, Node, Retry, StepSpec
from callsheet.flow.resumable import lower
from callsheet.flow.team_compiler import compile_team, takes_turns
from callsheet.flow.teams import Team
from callsheet.flow.template import Template
from callsheet.flow.values import Json, JsonObject

SPEC_FORMAT = 1
SAFE_METHODS = ("GET", "HEAD")
OPTIONAL_RETRIES = 1
OPTIONAL_ITEM_RETRIES = 2

Fields: TypeAlias = dict[str, Any]


def compile_spec(spec: JsonObject, validated: Collection[str] = ()) -> FlowBlock:
    if spec["format"] > SPEC_FORMAT:
        raise Refused(f"Flow '{spec['flow']}' was stored by a newer Callsheet. Upgrade this one to read it.")
    compiler = _Compiler(step_specs(spec), spec["flows"], validated)
    root = compiler.flow(spec)
    root.has_budget = compiler.has_budget
    root.keeps_unset = any(map(_takes_unset, compiler.steps.values())) or unset.matters_to(spec.get("returns"))
    return root


def step_specs(spec: JsonObject) -> dict[str, StepSpec]:
    """The steps that a flow and its sub-flows call."""
    return {name: StepSpec(name=name, **fields) for name, fields in spec["steps"].items()}


def is_idempotent_request(http: JsonObject) -> bool:
    return bool(http.get("idempotent", not http.get("writes", http.get("method", "GET") not in SAFE_METHODS)))


def is_write_request(http: JsonObject) -> bool:
    return not is_idempotent_request(http) or bool(http.get("writes", http.get("method", "GET") not in SAFE_METHODS))


@dataclass
class _Compiler:
    steps: dict[str, StepSpec]
    flows: dict[str, JsonObject]
    validated: Collection[str]
    compiled: dict[str, FlowBlock] = field(default_factory=dict)
    has_budget: bool = False

    def flow(self, spec: JsonObject) -> FlowBlock:
        spec = with_operands(spec)
        self.has_budget |= "budget" in spec
        return FlowBlock(
            budget=spec.get("budget"),
            name=spec["flow"],
            input=Contract(spec.get("input", {})),
            shared=Template(spec.get("shared", {})),
            **self.graph(spec),
        )

    def graph(self, spec: JsonObject) -> Fields:
        return {
            "nodes": {name: self.node(child) for name, child in spec["nodes"].items()},
            "needs": {name: tuple(needs) for name, needs in spec["needs"].items()},
            "output": Template(spec.get("output")),
        }

    def node(self, spec: JsonObject) -> Node:
        spec = with_operands(spec)
        common = {key: build(self, spec[key]) for key, build in _COMMON.items() if key in spec}
        self.has_budget |= "budget" in spec
        if "cache" in spec:
            common["cache"] = {"seconds": spec["cache"], "settings": spec.get("agent")}
        if "editable" in spec and "approval" not in spec:
            common["output_schema"] = spec["editable"]
        node = next(_KINDS[key] for key in spec if key in _KINDS)(self, spec, common)
        if "review_if" in spec:
            node.review = _review(self, node, spec["review_if"])
        return node


def output_contract(node: Node) -> Contract:
    """What a value from a person must meet to stand in for this node's output."""
    return node.returns if isinstance(node, nodes.Work | Team) else Contract(node.output_schema)


def _review(compiler: _Compiler, node: Node, written: Json) -> nodes.Approval:
    asking = (written if isinstance(written, dict) else {}) | {"show": "${result}"}
    return _approval(compiler, {"approval": asking, "editable": output_contract(node).schema}, {})


def _given(spec: JsonObject, *keys: str) -> Fields:
    return {key: spec[key] for key in keys if key in spec}


def _templates(spec: JsonObject, *keys: str) -> Fields:
    return {key: Template(value) for key, value in _given(spec, *keys).items()}


def _policy(spec: JsonObject, resource: str, timeout: float = DEFAULT_TIMEOUT) -> Fields:
    default = Retry(max=OPTIONAL_RETRIES) if spec.get("on_failure") == "skip" else Retry()
    retry = replace(default, **spec.get("retry", {}))
    return {"resource": resource, "timeout": timeout, "retry": retry} | _given(spec, "resource", "timeout", "queue")


def _takes_unset(step: StepSpec) -> bool:
    return unset.matters_to([*step.params.get("properties", {}).values(), step.params.get("$defs")])


def _call(compiler: _Compiler, spec: JsonObject, common: Fields) -> Node:
    step = compiler.steps[spec["call"]]
    call = nodes.Call(
        step=step,
        keeps_unset=_takes_unset(step),
        args=Template(spec.get("with", {})),
        returns=Contract(step.returns),
        idempotent=step.idempotent,
        writes="compensate" in spec or step.is_write,
        **_policy(spec, f"step:{step.name}", step.timeout),
    )
    return lower(call, common, compiler.node)


def _agent(compiler: _Compiler, spec: JsonObject, common: Fields) -> Node:
    agent = spec["agent"]
    if takes_turns(agent):
        return _team(compiler, spec, common)
    return nodes.Agent(
        args=Template({"instructions": agent["instructions"], "inputs": spec.get("with", {})}),
        returns=Contract(spec["returns"]),
        idempotent=True,
        writes=False,
        **_given(agent, "model", "max_output_tokens"),
        **_policy(spec, f"model:{agent.get('model', 'default')}"),
        **common,
    )


def _team(compiler: _Compiler, spec: JsonObject, common: Fields) -> Node:
    return compile_team(spec, common, compiler.node, compiler.steps)


def _http(compiler: _Compiler, spec: JsonObject, common: Fields) -> Node:
    http = spec["http"]
    return nodes.Http(
        args=Template({"method": "GET"} | _given(http, "method", "path", "query", "json"), url_path=True),
        returns=Contract(spec.get("returns", {})),
        idempotent=is_idempotent_request(http),
        writes="compensate" in spec or is_write_request(http),
        **_policy(spec, http["resource"]),
        **common,
    )


def _set(compiler: _Compiler, spec: JsonObject, common: Fields) -> Node:
    return nodes.Set(value=Template(spec["set"]), **common)


def _block(compiler: _Compiler, spec: JsonObject, common: Fields) -> Node:
    return nodes.Block(**compiler.graph(spec), **common)


def _map(compiler: _Compiler, spec: JsonObject, common: Fields) -> Node:
    item = spec["do"]
    if item.get("on_failure") == "skip":
        item = item | {"retry": {"max": OPTIONAL_ITEM_RETRIES} | item.get("retry", {})}
    return nodes.Map(
        items=Template(spec["map"]),
        do=compiler.node(item),
        alias=spec.get("as", "item"),
        **_given(spec, "concurrency", "min_success"),
        **common,
    )


def _branch(compiler: _Compiler, spec: JsonObject, common: Fields) -> Node:
    cases = (nodes.Case(_templates(case, "when").get("when"), compiler.node(case["do"])) for case in spec["branch"])
    return nodes.Branch(cases=tuple(cases), **common)


def _loop(compiler: _Compiler, spec: JsonObject, common: Fields) -> Node:
    loop = spec["loop"]
    do = compiler.node(spec["do"])
    return nodes.Loop(do=do, **_given(loop, "max", "on_max"), **_templates(loop, "until", "start"), **common)


def _race(compiler: _Compiler, spec: JsonObject, common: Fields) -> Node:
    return nodes.Race(entrants=tuple(map(compiler.node, spec["race"])), **common)


def _flow(compiler: _Compiler, spec: JsonObject, common: Fields) -> Node:
    name = spec["flow"]
    if name not in compiler.compiled:
        compiler.compiled[name] = compiler.flow(compiler.flows[name])
    if own := compiler.compiled[name].budget:
        common = common | {"budget": stricter(own, common.get("budget", {}))}
    args = Template(spec.get("with", {}))
    return replace(compiler.compiled[name], args=args, is_validated=name in compiler.validated, **common)


def _sleep(compiler: _Compiler, spec: JsonObject, common: Fields) -> Node:
    return nodes.Sleep(duration=Template(spec["sleep"]), **common)


def _wait(compiler: _Compiler, spec: JsonObject, common: Fields) -> Node:
    returns = Contract(spec.get("returns", {}))
    return nodes.Wait(event=Template(spec["wait"]), returns=returns, **_given(spec, "timeout"), **common)


def _approval(compiler: _Compiler, spec: JsonObject, common: Fields) -> nodes.Approval:
    approval = spec["approval"]
    escalate = approval.get("escalate")
    return nodes.Approval(
        show=Template(approval.get("show")),
        editable=Contract(spec["editable"]),
        editable_fields=tuple(approval["editable"]) if "editable" in approval else None,
        levels=tuple(
            nodes.Level(**_templates(level, "approvers", "when"), **_given(level, "need", "on_edit"))
            for level in approval.get("levels", ())
        ),
        escalate=escalate and nodes.Escalation(escalate["after"], Template(escalate["to"])),
        send_back_to=tuple(approval.get("send_back_to", ())),
        jump_to=tuple(approval.get("jump_to", ())),
        notify=tuple(approval.get("notify", ())),
        **_templates(approval, "approvers"),
        **_given(approval, "need", "allow_starter", "on_reject", "timeout", "remind", "editable_within"),
        **common,
    )


_KINDS: dict[str, Callable[[_Compiler, JsonObject, Fields], Node]] = {
    "call": _call,
    "agent": _agent,
    "supervisor": _team,
    "planner": _team,
    "http": _http,
    "set": _set,
    "nodes": _block,
    "map": _map,
    "branch": _branch,
    "loop": _loop,
    "race": _race,
    "flow": _flow,
    "sleep": _sleep,
    "wait": _wait,
    "approval": _approval,
}

_COMMON: dict[str, Callable[[_Compiler, Json], object]] = {
    "label": lambda _, text: text,
    "budget": lambda _, limits: limits,
    "when": lambda _, condition: Template(condition),
    "on_failure": lambda _, action: action,
    "fallback": _Compiler.node,
    "review_if": lambda _, review: Template(review.get("when", True) if isinstance(review, dict) else review),
    "compensate": _Compiler.node,
    "memory": lambda _, declared: Template({name: parts_of(written) for name, written in declared.items()}),
}
