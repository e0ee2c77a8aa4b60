"""Commands for testing an executor without an engine."""

from callsheet.core.commands import Command
from callsheet.flow.values import encode


def command(executor, target, inputs, **fields):
    defaults = {"run": "run-1", "task": "node", "ticket": 1, "attempt": 1, "round": 1, "epoch": 0, "returns": {}}
    defaults |= {"idempotent": False, "timeout": 30.0, "trace_id": "a" * 32, "run_span": "b" * 16}
    return Command(executor=executor, target=target, inputs=encode(inputs), **(defaults | fields))
