from __future__ import annotations

import datetime
import inspect
from typing import Any

import pytest
from pydantic import BaseModel, Field

import callsheet as cs
from callsheet.flow.define import define
from callsheet.flow.template import Template


class Kind(BaseModel):
    departments: list[str]
    confidence: float
    sender: str = Field("", alias="from")


@cs.step(idempotent=True)
async def classify(text: str) -> Kind: ...


@cs.step(idempotent=True)
def echo(value: Any) -> Any: ...


@cs.step(idempotent=True)
def add(a: int, b: int = 1) -> int: ...


@cs.step
def send(body: str) -> str: ...


@cs.agent(max_output_tokens=50)
def write(text: str, findings: list[str], tone: str = "kind") -> str:
    """Write ${it} down."""


def nodes(flow):
    return flow.spec["nodes"]


def output(flow, **names):
    return Template(flow.spec.get("output")).evaluate(names.__getitem__)


def test_a_traced_flow_is_the_flow_a_file_would_give():
    @cs.flow
    def ticket():
        kind = classify.options(review_if=lambda r: r.confidence < 0.6)("help")
        findings = cs.map(kind.departments, echo.optional(), min_success=0.5)
        draft = write(cs.shared("topic", "refund"), cs.present(findings))
        review = cs.approval(draft, approvers=["lead"], when=cs.len(findings) > 1)
        return send.options(compensate=echo, timeout="1s")(review.value)

    written = {
        "classify": {"call": "classify", "with": {"text": "help"}, "review_if": "${result.confidence < 0.6}"},
        "echo": {
            "map": "${classify.departments}",
            "min_success": 0.5,
            "do": {"call": "echo", "with": {"value": "${item}"}, "on_failure": "skip"},
        },
        "write": {
            "agent": {"instructions": "Write $${it} down.", "max_output_tokens": 50},
            "with": {"text": "${shared.topic}", "findings": "${present(echo)}", "tone": "kind"},
            "returns": "str",
        },
        "review": {"approval": {"show": "${write}", "approvers": ["lead"]}, "when": "${len(echo) > 1}"},
        "send": {
            "call": "send",
            "with": {"body": "${review.value}"},
            "timeout": 1,
            "compensate": {"call": "echo", "with": {"value": "${result}"}},
        },
    }
    document = {"flow": "ticket", "shared": {"topic": "refund"}, "nodes": written, "output": "${send}"}
    expected = define(document, steps={step.name: step for step in (classify, echo, send)})
    assert ticket.spec == expected.spec
    assert ticket.hash == expected.hash


def test_every_kind_has_a_form():
    @cs.flow
    def inner(n: int) -> int:
        return add(n)

    @cs.flow
    def outer(n: int):
        cs.block(lambda: add(add(n)))
        cs.branch((n > 1, lambda: 1), otherwise=lambda: add(n))
        cs.loop(add, start=n, max=3, until=lambda total: total > 5)
        cs.race(lambda: add(n), lambda: echo(n))
        cs.http("crm", cs.format("/orders/{}", n), method="POST", json={"n": n})
        inner(n)
        cs.set(n + 1, after=[cs.sleep("1m")])
        cs.wait("paid", returns=Kind, timeout="1d")

    kinds = {name: node.kind for name, node in outer.root.nodes.items()}
    same = {kind: kind for kind in ("sleep", "block", "branch", "loop", "race", "wait")}
    assert kinds == same | {"value": "set", "crm": "http", "inner": "flow"}
    assert outer.root.needs["value"] == ("sleep",)
    assert nodes(outer)["crm"]["http"]["path"] == "/orders/${input.n}"
    assert nodes(outer)["loop"]["do"] == {"call": "add", "with": {"a": "${previous}"}}


def test_names_are_unique_or_chosen():
    @cs.step(name="input")
    def reserved() -> None: ...

    @cs.flow(name="named")
    def flow():
        add(add(1))
        add.options(name="total")(2)
        reserved()

    assert (flow.name, list(nodes(flow))) == ("named", ["add", "add_2", "total", "input_2"])


def test_a_fallback_step_gets_the_same_arguments():
    @cs.flow
    def flow(n: int):
        add.options(fallback=echo)(n)
        add.options(fallback=lambda: 0)(n)

    assert nodes(flow)["add"]["fallback"] == {"call": "echo", "with": {"value": "${input.n}"}}
    assert nodes(flow)["add_2"]["fallback"] == {"set": 0}


@pytest.mark.parametrize("text", ["${input}", "$${x}", "$$${", "a$", "$", "${'", "}'\"\\\n\0 你好", "{}", ""])
def test_literal_text_stays_text(text):
    @cs.flow
    def flow(x: str):
        return [text, {text: text}, x + text, cs.format("{}{}{}", text, x, text), cs.format("{}{}", text, x) + "."]

    assert output(flow, input={"x": "X"}) == [text, {text: text}, f"X{text}", f"{text}X{text}", f"{text}X."]


@pytest.mark.parametrize(
    "compute",
    [
        lambda a, b, xs: a - (b - 1) * -a,
        lambda a, b, xs: 10 - (a - b) // 2 % 3,
        lambda a, b, xs: (-a) ** 2 - a**2 + a * -b,
        lambda a, b, xs: (a < b) == (b < a),
        lambda a, b, xs: round(abs(b - a) / 3, 1),
        lambda a, b, xs: [0] + xs[1:] + xs[::-1] + [xs[-1], xs[b - 1]],  # noqa: RUF005
    ],
)
def test_operators_mean_what_python_means(compute):
    @cs.flow
    def flow(a: int, b: int, xs: list[int]):
        return compute(a, b, xs)

    given = {"a": 7, "b": 2, "xs": [1, 2, 3]}
    assert output(flow, input=given) == compute(**given)


def test_the_forms_for_untraceable_syntax():
    @cs.flow
    def flow(n: int | None, xs: list[int]):
        return [
            cs.or_(n, 5) + 1,
            cs.and_(cs.is_not_none(n), n > 0),
            cs.not_(cs.is_none(n)),
            cs.contains(xs, 2),
            cs.if_else(cs.len(xs) > 5, "long", "short"),
            cs.format("{}", xs[0]),
            cs.format("{0:.1f} {x[1]} {{}}", 1.25, x=xs),
            cs.expr("max([input * k for input in xs], key=lambda item: -item)", xs=xs, k=xs[0] + 1),
        ]

    assert output(flow, input={"n": None, "xs": [1, 2]}) == [6, False, False, True, "short", "1", "1.2 2 {}", 2]


def test_python_values_become_json():
    @cs.flow
    def flow(text: str):
        built = Kind.model_construct(departments=[text], confidence=1.0, sender=text)
        return [datetime.date(2027, 1, 2), {3, 1}, Kind(departments=[], confidence=0), built]

    assert output(flow, input={"text": "t"}) == [
        "2027-01-02",
        [1, 3],
        {"departments": [], "confidence": 0, "from": ""},
        {"departments": ["t"], "confidence": 1, "from": "t"},
    ]


def test_an_aliased_field_is_read_by_its_attribute():
    @cs.flow
    def flow(kinds: list[Kind]):
        return [kinds[0].sender, cs.approval(classify("t")).value.sender, cs.map(kinds, lambda kind: kind.sender)]

    assert flow.spec["output"][:2] == ["${input.kinds[0].from}", "${review.value.from}"]
    assert nodes(flow)["map"]["do"] == {"set": "${item.from}"}


def test_a_fault_points_at_the_line_of_the_call():
    line = inspect.currentframe().f_lineno
    with pytest.raises(cs.FlowError) as caught:

        @cs.flow
        def flow(text: str):
            add(text)
            cs.map([1], lambda n: send(classify(text).department))
            add.options(retry=-1)(1)

    assert [(fault.file, fault.line - line) for fault in caught.value.faults] == [(__file__, n) for n in (5, 6, 7)]
    assert "departments" in caught.value.faults[1].message


def test_the_output_must_fit_the_annotation():
    with pytest.raises(cs.FlowError, match="return annotation"):

        @cs.flow
        def flow() -> int:
            return add.optional()(1)


def test_every_public_name_resolves():
    assert all(getattr(cs, name) for name in dir(cs))
    assert callable(cs.flow) and not hasattr(cs, "flwo")
