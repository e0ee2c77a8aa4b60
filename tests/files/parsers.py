"""What must hold for any text given to our parsers. The property tests and bench/fuzz.py share it."""

import json
from contextlib import suppress

from ruamel.yaml import YAML

from callsheet.flow.checker.shape import COMMON, KINDS
from callsheet.flow.contract import Contract
from callsheet.flow.define import define
from callsheet.flow.documents import parse_document
from callsheet.flow.expression_functions import FUNCTIONS
from callsheet.flow.faults import FlowError, Source
from callsheet.flow.inference import infer
from callsheet.flow.template import ExpressionError, Template
from callsheet.flow.types import TypeSpellingError, describe, parse_type
from callsheet.flow.values import Violation, encode
from tests.support.documents import STEPS

VALUES = {"n": 3, "t": "a中", "xs": [2, 0, 1], "d": {"a": 1, "b": None}}
TYPES = {"n": "int", "t": "str", "xs": "list[int]", "d": {"a": "int", "b": "str | None"}}
SCOPE = {name: parse_type(written, {}) for name, written in TYPES.items()}

WORDS = [*KINDS, *COMMON, *FUNCTIONS, *VALUES, *"()[]{}:,.'\"|=-*#\\\n\t：，0", "${", "$ref", "anyOf", "None", "null"]
WORDS += [" if ", " else ", " for ", " in ", " or ", "lambda ", "**", "&a ", "*a", "<<: ", "- ", "? ", "1e999", "[]"]
WORDS += ["{}", "true", "%YAML 1.1\n---\n", "!!str ", "\\ud800", "\\U00110000", "Literal[", "tuple[", "...", "\x85"]

EXPRESSIONS = [
    "a ${n + 1} $${b} ${t[0:1] * 2}",
    "${[x * 2 for x in xs if x > 0] + [d.a, -n ** 2 // 1]}",
    "${{k: v for k, v in items(d) if v is not None}}",
    "${max(xs, key=lambda x: -x, default=0) if d.b else get(d, 'from', 1.5)}",
    "${join(sorted([str(round(n / 2, 1)), *split(t, 'a')]), ', ') not in {**d}}",
]
TYPE_TEXTS = [
    "dict[str, list[int | None]] = {'a': [1, null]}",
    "Literal['a', -1, true] | tuple[str, ...] | Optional[date]",
    '{"a": ["float = 1.5"], "b": {"c": "tuple[UUID, Any]"}}',
    '{"$schema": "", "type": "object", "required": ["a"], "properties": {"a": {"$ref": "#/$defs/A"}}, "$defs": {"A": '
    '{"anyOf": [{"enum": [1]}, {"type": ["string"], "pattern": "^a+$"}, {"type": "array", "items": {"$ref": "#"}}]}}}',
]
FLOWS = [
    """flow: f
input: {text: str, n: int = 2}
shared: &a {limit: 3}
nodes:
  kind: {call: classify, with: {<<: *a, text: "${input.text}"}, retry: {max: 2}, timeout: 5s, cache: 1h}
  each:
    map: ${kind.tags}
    min_success: 0.5
    do: {call: shout, with: {text: "${item}"}, fallback: {set: x}}
  pick:
    branch:
      - when: ${input.n > 1}
        do: {race: [{sleep: 1m}, {wait: paid, returns: int}]}
      - do: {loop: {max: 3, start: 0, until: "${result > 1}"}, do: {set: "${previous + 1}"}}
output: ${each}
""",
    """flow: g
budget: {tokens: 100}
nodes:
  draft:
    agent: {instructions: Write, tools: [shout, {call: join, approval: true}]}
    memory: {user: "user:1"}
  team: {supervisor: {instructions: Go, team: {a: {set: "${args.x}", takes: {x: int}}}, phases: [[a]]}}
  ok:
    approval: {show: "${draft}", levels: [{approvers: [a], need: all}], send_back_to: draft, jump_to: [last]}
  post: {http: {resource: r, method: POST, path: "/x/${ok.value}"}, compensate: {call: send, with: {body: 1}}}
  last: {nodes: {a: {set: 1}}, output: "${a}", after: post}
""",
]


def read_expression(text):
    _, problems = infer(text, SCOPE)
    try:
        template = Template(text)
    except ExpressionError:
        assert problems, "the checker passed what cannot be compiled"
        return
    with suppress(ExpressionError):
        encode(template.evaluate(VALUES.get))


def read_type(text):
    try:
        written = json.loads(text)
    except (ValueError, RecursionError):
        written = text
    try:
        schema = parse_type(written, {})
    except TypeSpellingError:
        return
    assert describe(schema)
    for value in (None, *VALUES.values()):
        with suppress(Violation):
            Contract(schema).admit(value, "value")


def read_flow(text, is_json=False):
    try:
        document, source = parse_document(text, Source("f"), is_json=is_json)
        assert define(document, steps=STEPS, source=source).root.name == document["flow"]
    except FlowError as error:
        assert error.faults and all(fault.message for fault in error.faults)


TARGETS = {
    "expression": (read_expression, EXPRESSIONS),
    "type": (read_type, TYPE_TEXTS),
    "yaml": (read_flow, FLOWS),
    "json": (lambda text: read_flow(text, True), [json.dumps(YAML(typ="safe").load(flow)) for flow in FLOWS]),
}
