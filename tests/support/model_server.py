"""A scripted Chat Completions server on loopback.

with ModelServer("Hello", {"kind": "refund"}, Reply(status=429)) as server:
    config = Config.parse({"models": {"default": server.model_config()}})
"""

import json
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


class ModelServer(ScriptedServer):
    """Scripted items may also be an Answer, or just its content."""

    def model_config(self, **settings):
        return {"model": "scripted", "base_url": f"{self.url}/v1", **settings}

    def prompt(self, index=-1):
        """The text of all the messages in one request."""
        return "\n".join(message["content"] or "" for message in self.requests[index].json["messages"])

    def as_reply(self, item, request):
        answer = item if isinstance(item, Answer) else Answer(item)
        content = answer.content if isinstance(answer.content, str | None) else json.dumps(answer.content)
        message = {"role": "assistant", "content": content}
        if answer.tool_calls:
            message["tool_calls"] = [
                {"id": f"call_{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
                for n, (name, arguments) in enumerate(answer.tool_calls)
            ]
        finish_reason = answer.finish_reason or ("tool_calls" if answer.tool_calls else "stop")
        return Reply(
            {
                "id": f"completion-{len(self.requests)}",
                "object": "chat.completion",
                "created": 1,
                "model": request.json["model"],
                "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
                "usage": {
                    "prompt_tokens": answer.input_tokens,
                    "completion_tokens": answer.output_tokens,
                    "total_tokens": answer.input_tokens + answer.output_tokens,
                },
            }
        )
