"""What the span of each run, task and attempt says, in OpenTelemetry's conventions for generative AI."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from callsheet import paths
from callsheet.config import Config, ModelConfig
from callsheet.core.commands import attempt_span_id, span_id
from callsheet.flow.nodes import Agent, FlowBlock
from callsheet.flow.teams import Team
from callsheet.flow.values import Json, decode
from callsheet.reading.feed_events import parent_span_id
from callsheet.reading.intervals import WORK, Ended, Stretch
from callsheet.reading.node_names import node_at
from callsheet.runtime.telemetry.observer import Commit
from callsheet.states import FAILED

RESENT_SECONDS = 2.0
MOST_CHARACTERS = 16_000  # of one attribute


@dataclass(slots=True)
class Span:
    """Its attributes are None where they do not apply."""

    name: str
    id: str
    parent: str | None
    started: float
    ended: float
    attributes: dict[str, Any]
    is_client: bool = False
    error: str | None = None


class SpanWriter:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.inputs: dict[str, bytes] = {}  # of the attempts in flight, by span, if content is wanted

    def spans(self, commit: Commit) -> Iterator[Span]:
        found = commit.found
        if any(type(it) is Stretch and it.lost for it in found):
            # The worker that died may not have sent its last spans. A second copy of one has the same id.
            timed = [it for it in commit.earlier if isinstance(it, Stretch | Ended)]
            last = max((it.ended for it in timed), default=0.0)
            found = [*(it for it in timed if it.ended > last - RESENT_SECONDS), *found]
        for it in found:
            if type(it) is Ended:
                yield self._task(commit, it)
            elif type(it) is Stretch and it.kind == WORK:
                yield self._attempt(commit, it)

    def _task(self, commit: Commit, task: Ended) -> Span:
        head, path = commit.head, task.task
        name, node = node_at(commit.root, path)
        attributes = _place(commit, path, task.round) | {"callsheet.state": task.state, "callsheet.label": node.label}
        attributes["callsheet.decided_by"] = task.decided_by
        span = Span(
            f"{node.kind} {name}",
            span_id(head.span_id, path, task.round),
            parent_span_id(head, path, task.round, task.parent_round),
            *(task.started, task.ended, attributes),
        )
        in_team = bool(path) and isinstance(node_at(commit.root, paths.parent(path))[1], Team)
        key = paths.split(path)[-1] if path else ""
        if in_team and isinstance(key, int):
            span.name = f"turn {name}"
        elif in_team and isinstance(key, str) and ":" in key and not isinstance(node, Agent | Team):
            _operation(span, "execute_tool", "gen_ai.tool.name", key.partition(":")[0])
            attributes["gen_ai.tool.call.id"] = key
        elif isinstance(node, Agent | Team):
            _operation(span, "invoke_agent", "gen_ai.agent.name", name)
        elif isinstance(node, FlowBlock):
            _operation(span, "invoke_workflow", "gen_ai.workflow.name", node.name)
        if task.state == FAILED:
            self._fail(span, commit, task.error, "_OTHER")
        return span

    def _attempt(self, commit: Commit, attempt: Stretch) -> Span:
        run_span, usage = commit.head.span_id, attempt.usage or {}
        name, node = node_at(commit.root, attempt.task)
        attributes = _place(commit, attempt.task, attempt.round) | {
            "callsheet.attempt": attempt.attempt,
            "callsheet.outcome": attempt.outcome,
            "callsheet.worker": attempt.worker,
            "callsheet.cost": usage.get("cost"),
            "gen_ai.usage.input_tokens": usage.get("input_tokens"),
            "gen_ai.usage.output_tokens": usage.get("output_tokens"),
        }
        span = Span(
            f"{'check' if attempt.reason == 'check' else 'attempt'} {name}",
            attempt_span_id(run_span, attempt.opened),
            span_id(run_span, attempt.task, attempt.round),
            *(attempt.started, attempt.ended, attributes),
            is_client=node.kind in ("agent", "http"),
        )
        if isinstance(node, Agent):  # an attempt of an agent is one request to its model
            provider, model = _provider_and_model(self._config.models.get(node.model), node.model)
            _operation(span, "chat", "gen_ai.request.model", model)
            attributes |= {"gen_ai.provider.name": provider, "gen_ai.request.max_tokens": node.max_output_tokens}
        if attempt.outcome in ("failed", "unknown", "lost"):
            self._fail(span, commit, attempt.error, "WorkerLost" if attempt.lost else "_OTHER")
        if self._config.telemetry.content:
            given = self.inputs.pop(span.id, None)
            output = commit.read(attempt.output) if attempt.output else None
            attributes |= self._content(isinstance(node, Agent), decode(given) if given else None, output)
        return span

    def _fail(self, span: Span, commit: Commit, ref: str | None, otherwise: str) -> None:
        error = commit.read(ref) if ref else {}
        span.attributes["error.type"] = span.error = error.get("type") or otherwise
        if self._config.telemetry.content and error.get("message"):  # a message may quote the data
            span.error = self._text(error["message"])

    def _content(self, is_chat: bool, inputs: Json, output: Json) -> dict[str, str]:
        def parts(value: Json) -> Json:
            return [{"type": "text", "content": self._text(value)}]

        if not is_chat:
            named = {"callsheet.inputs": inputs, "callsheet.output": output}
            return {name: self._text(value) for name, value in named.items() if value is not None}
        content = {}
        if inputs is not None:
            content["gen_ai.system_instructions"] = parts(inputs.pop("instructions", ""))
            content["gen_ai.input.messages"] = [{"role": "user", "parts": parts(inputs)}]
        if output is not None:
            content["gen_ai.output.messages"] = [{"role": "assistant", "parts": parts(output), "finish_reason": "stop"}]
        return {name: json.dumps(value, ensure_ascii=False) for name, value in content.items()}

    def _text(self, value: Json) -> str:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return self._config.redact(text)[:MOST_CHARACTERS]


def _place(commit: Commit, path: str, round: int) -> dict[str, Any]:
    head = commit.head
    return {"callsheet.run": head.id, "callsheet.flow": head.flow, "callsheet.task": path, "callsheet.round": round}


def _operation(span: Span, operation: str, attribute: str, subject: str) -> None:
    span.name = f"{operation} {subject}"
    span.attributes |= {"gen_ai.operation.name": operation, attribute: subject}


def _provider_and_model(settings: ModelConfig | None, name: str) -> tuple[str | None, str]:
    if settings is None:
        return None, name
    provider, _, model = settings.model.peek().partition(":")
    if settings.base_url and provider not in ("openai", "openai-chat"):  # as in qwen3:8b
        return "openai", settings.model.peek()
    return ("openai" if provider.startswith("openai") else provider, model) if model else (None, provider)
