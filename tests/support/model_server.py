"""A scripted Chat Completions server on loopback.

with ModelServer("Hello", {"kind": "refund"}, Reply(status=429)) as server:
    config = Config.parse({"models": {"default": server.model_config()}})
"""

import json
import re
from dataclasses import dataclass, field

from tests.support.scripted_server import Reply, ScriptedServer


@dataclass
class Answer:
    """Content that is not text is sent as JSON. `tool_calls` holds (name, arguments) pairs."""

    content: object = None
    tool_calls: list = field(default_factory=list)
    finish_reason: str | None = None
    input_tokens: int = 100
    output_tokens: int = 10


def calls(*tool_calls):
    """A turn that calls tools. Arguments given as text are sent as they are."""
    return Answer(tool_calls=list(tool_calls))


def _text(value):
    return value if isinstance(value, str) else json.dumps(value)


class ModelServer(ScriptedServer):
    """Scripted items may also be an Answer, or just its content."""

    def model_config(self, **settings):
        return {"model": "scripted", "base_url": f"{self.url}/v1", **settings}

    def prompt(self, index=-1):
        """The text of all the messages in one request."""
        return "\n".join(message["content"] or "" for message in self.requests[index].json["messages"])

    def tool_replies(self, index=-1):
        """What one request tells the model about its tool calls, oldest first."""
        return [message["content"] for message in self.requests[index].json["messages"] if message["role"] == "tool"]

    def as_reply(self, item, request):
        answer = item if isinstance(item, Answer) else Answer(item)
        content = None if answer.content is None else _text(answer.content)
        message = {"role": "assistant", "content": content}
        if answer.tool_calls:
            message["tool_calls"] = [
                {"id": f"call_{n}", "type": "function", "function": {"name": name, "arguments": _text(arguments)}}
                for n, (name, arguments) in enumerate(answer.tool_calls)
            ]
        finish_reason = answer.finish_reason or ("tool_calls" if answer.tool_calls else "stop")
        head = {"id": f"completion-{len(self.requests)}", "created": 1, "model": request.json["model"]}
        usage = {
            "prompt_tokens": answer.input_tokens,
            "completion_tokens": answer.output_tokens,
            "total_tokens": answer.input_tokens + answer.output_tokens,
        }
        if request.json.get("stream"):
            return _streamed(head, message, finish_reason, usage)
        choice = {"index": 0, "message": message, "finish_reason": finish_reason}
        return Reply(head | {"object": "chat.completion", "choices": [choice], "usage": usage})


def _streamed(head, message, finish_reason, usage):
    """Server-sent events, a word at a time."""
    deltas = [{"role": "assistant", "content": word} for word in re.findall(r"\S+\s*|\s+", message["content"] or "")]
    deltas += [{"tool_calls": [call | {"index": n}]} for n, call in enumerate(message.get("tool_calls", ()))]
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks += [
        {"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}]},
        {"choices": [], "usage": usage},
    ]
    events = [json.dumps(head | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
    body = "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
    return Reply(body.encode(), headers={"Content-Type": "text/event-stream"})
