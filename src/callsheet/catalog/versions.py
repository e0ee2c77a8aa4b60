"""The flows that this process knows, and the code that it can run for each stored version."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from callsheet.adapters.mcp_sessions import Sessions
from callsheet.adapters.mcp_tools import McpTool
from callsheet.catalog.budgets import rates_of
from callsheet.config import Config
from callsheet.core.budgets import UNPRICED
from callsheet.core.demands import Rates
from callsheet.core.run import RunHead
from callsheet.core.structure import walk
from callsheet.executors.function import FunctionExecutor
from callsheet.executors.runner import Executor
from callsheet.executors.threads import Threads
from callsheet.executors.validating import Validate, validator_for
from callsheet.flow.assignable import mismatch
from callsheet.flow.definition import Definition, StoredDefinition
from callsheet.flow.derived import per_node
from callsheet.flow.nodes import Agent, Call, FlowBlock, Node, StepSpec, Work
from callsheet.flow.rules import Rules
from callsheet.flow.steps import Step
from callsheet.flow.teams import Team
from callsheet.flow.values import CLASS_KEY, Json, JsonObject
from callsheet.store.runs import RunStore

LACKS = ("missing_step", "changed_step")
HOLD_REASONS = (*LACKS, UNPRICED)


@dataclass(frozen=True, slots=True)
class Binding:
    """`idempotent` is what today's code says, which may be stricter than the stored version."""

    executor: Executor
    idempotent: bool = True
    in_thread: bool = False
    rates: Rates | None = None  # of a model, in a flow with a budget
    validate: Validate | None = None  # holds its result to the flow's Python types


@dataclass(frozen=True, slots=True)
class Unbound:
    reason: str
    detail: str


@dataclass(slots=True)
class Version:
    root: FlowBlock
    stored: bool
    bindings: dict[Work, Binding | Unbound] = field(default_factory=dict)
    steps: dict[str, Binding | Unbound] = field(default_factory=dict)  # by name, for all the nodes that call one
    sub_flows: dict[str, Rules | Unbound] = field(default_factory=dict)  # likewise


class Catalog:
    def __init__(self, flows: Iterable[Definition], config: Config, threads: Threads) -> None:
        self.config = config
        self._threads = threads
        self._mcp = Sessions(config.mcp)
        self._versions: dict[str, Version] = {}
        self._executors: dict[str, Executor] = {}
        # Replaced, never changed in place, because other threads read them.
        self.flows: dict[str, Definition] = {}
        self.names: frozenset[str] = frozenset()
        for flow in flows:
            self.add(flow)

    def add(self, flow: Definition) -> None:
        self.flows = {**self.flows, flow.hash: flow}
        self.names |= {flow.name}
        for version in list(self._versions.values()):
            version.steps, version.bindings, version.sub_flows = {}, {}, {}

    def prepare(self) -> None:
        """Does at start-up what the first run of each flow would otherwise wait for."""
        for flow in self.flows.values():
            flow.root.input.compile()
            _ = flow.rules.has_result_types
            for node in walk(flow.root):
                if isinstance(node, Call) and (step := flow.steps.get(node.step.name)):
                    step.prepare()

    def version(self, flow_hash: str, store: RunStore) -> Version:
        version = self._versions.get(flow_hash)
        if version is None:
            flow = self.flows.get(flow_hash)
            root = flow.root if flow else StoredDefinition(store.spec(flow_hash)).root
            version = self._versions.setdefault(flow_hash, Version(root, stored=flow is None))
        return version

    def bind(self, head: RunHead, node: Work) -> Binding | Unbound:
        version = self._versions[head.flow_hash]
        bindings, steps = version.bindings, version.steps
        binding = bindings.get(node)
        if binding is None:
            if isinstance(node, Call):
                binding = steps[node.step.name] = steps.get(node.step.name) or self._bind_step(head, node.step)
            elif isinstance(node, Agent) and version.root.has_budget:
                binding = Binding(self._executor(node), rates=rates_of(self.config, node.model))
            else:
                binding = Binding(self._executor(node))
            if isinstance(binding, Binding):
                team, rules = _teams(version.root).get(node), self.rules(head) or Rules({})
                if validate := validator_for(node, team, rules):
                    binding = replace(binding, validate=validate)
            bindings[node] = binding
        return binding

    def bind_sub_flow(self, head: RunHead, node: FlowBlock) -> Rules | Unbound:
        """The validators of its input."""
        sub_flows = self._versions[head.flow_hash].sub_flows
        if node.name not in sub_flows:
            sub_flows[node.name] = self._bind_sub_flow(head, node)
        return sub_flows[node.name]

    def rules(self, head: RunHead) -> Rules | None:
        """Those of the run's own version, or else of the newest. None if its flow is not loaded."""
        namesakes = [flow for flow in self.flows.values() if flow.name == head.flow]
        return self.flows.get(head.flow_hash, namesakes[-1]).rules if namesakes else None

    async def close(self) -> None:
        await self._mcp.close()
        for executor in self._executors.values():
            await executor.close()

    def _bind_step(self, head: RunHead, stored: StepSpec) -> Binding | Unbound:
        # The run's own version first, then the newest that was given.
        flows = sorted(self.flows.values(), key=lambda flow: flow.hash == head.flow_hash)[::-1]
        flows = [flow for flow in flows if flow.name == head.flow]
        steps = [flow.steps[stored.name] for flow in flows if stored.name in flow.steps]
        steps += [step for flow in flows for step in flow.steps.values() if stored.name in step.formerly]
        if not steps:
            return Unbound("missing_step", f"the worker has no step '{stored.name}'")
        for step in steps:
            if _breaking_change(stored, step) is None:
                step = step.using(self._mcp) if isinstance(step, McpTool) else step
                executor = FunctionExecutor(step, self._threads, keeps_request_id=not stored.has_key)
                return Binding(executor, step.spec.idempotent, not step.is_async)
        return Unbound("changed_step", f"step '{stored.name}' has changed: {_breaking_change(stored, steps[0])}")

    def _bind_sub_flow(self, head: RunHead, node: FlowBlock) -> Rules | Unbound:
        # The run's own version first, then the newest. A published flow has no code, and borrows from those it calls.
        names = {each.name for each in walk(self._versions[head.flow_hash].root) if isinstance(each, FlowBlock)}
        flows = [flow for flow in self.flows.values() if flow.name in names]
        flows.sort(key=lambda flow: (not isinstance(flow, StoredDefinition), flow.hash == head.flow_hash))
        unbound = Unbound("missing_step", f"the worker has no flow '{node.name}' to validate its input")
        for flow in reversed(flows):
            if rules := flow.rules if flow.name == node.name else flow.rules.flows.get(node.name):
                spec = flow.spec["flows"].get(node.name, flow.spec)
                if (change := _changed_input(node.input.schema, spec.get("input", {}))) is None:
                    return rules
                unbound = Unbound("changed_step", f"flow '{node.name}' has changed: {change}")
        return unbound

    def _executor(self, node: Work) -> Executor:
        if node.kind not in self._executors:
            if isinstance(node, Agent):
                from callsheet.executors.agents import AgentExecutor

                self._executors[node.kind] = AgentExecutor(self.config)
            else:
                from callsheet.executors.http import HttpExecutor

                self._executors[node.kind] = HttpExecutor(self.config)
        return self._executors[node.kind]


@per_node
def _teams(root: Node) -> dict[Node, Team]:
    """By the nodes that decide their rounds."""
    return {decider: team for team in walk(root) if isinstance(team, Team) for decider in walk(team.decider)}


def _class_optional(schema: Json) -> Json:
    """So a version that stored no class names goes on. Only a value that could be of two classes is refused."""
    if isinstance(schema, dict):
        return {key: _class_optional(part) for key, part in schema.items()}
    return [_class_optional(part) for part in schema if part != CLASS_KEY] if isinstance(schema, list) else schema


def _changed_input(stored: JsonObject, current: JsonObject) -> str | None:
    if current == stored:
        return None
    if removed := stored.get("properties", {}).keys() - current.get("properties", {}).keys():
        return f"it no longer takes '{min(removed)}'"
    if added := set(current.get("required", ())) - set(stored.get("required", ())):
        return f"it now needs '{min(added)}'"
    problem = mismatch(stored, _class_optional(current))
    return problem and f"its input: {problem}"


def _breaking_change(stored: StepSpec, step: Step[..., Any]) -> str | None:
    current = step.spec
    if current == stored:
        return None
    if change := _changed_input(stored.params, current.params):
        return change
    if problem := mismatch(current.returns, stored.returns):
        return f"its output: {problem}"
    if stored.resumable and not current.resumable:
        return "it no longer runs in turns"
    if stored.has_check and not current.has_check:
        return "it has lost its check"
    return "it has lost its key" if stored.has_key and not current.has_key else None
