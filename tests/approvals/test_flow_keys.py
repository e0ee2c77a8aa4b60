import pytest

import callsheet as cs
from tests.approvals.desk import ask
from tests.support.documents import defined, faults, sends, shouts

UNDO = {"compensate": sends()}
BACK = ask("${draft}", send_back_to="draft")
SENDER = defined({"s": sends()}, flow="sender")
CAREFUL = defined({"s": sends(**UNDO)}, flow="careful")
ASKER = defined({"r": ask()}, flow="asker")
FLOWS = [SENDER, CAREFUL, ASKER]
TEXT = {"with": {"text": "x", "note": None}}


def between(node):
    """`node` runs after a draft, and before the approval that sends it back."""
    return {"draft": shouts(), "work": node | {"after": "draft"}, "review": BACK | {"after": "work"}}


def passing(node, reader=None):
    last = (reader or shouts()) | {"after": "work"}
    return {"review": ask(jump_to="last"), "work": node | {"after": "review"}, "last": last}


def then_send(holder):
    return {"draft": shouts(), "all": holder({"nodes": {"review": BACK, "send": sends("${review.value}")}})}


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ({"r": ask(need=0)}, "whole number from 1"),
        ({"r": ask(need="all")}, "'all' never could"),
        ({"r": ask(levels=[{"need": "all"}])}, "'all' never could"),
        ({"r": ask(levels=["lead"])}, "expected a mapping"),
        ({"r": ask(levels=[{"when": "${nope}"}])}, "nope"),
        ({"r": ask(levels=[{"approvers": "${input.note}"}])}, "does not fit approvers"),
        ({"r": ask(levels=[{}], approvers="a")}, "no effect beside 'levels'"),
        ({"r": ask(remind=0)}, "longer than zero"),
        ({"r": ask(escalate={"after": "1h"})}, "'to' is missing"),
        ({"r": ask() | {"on_failure": "skip"}}, "takes no 'on_failure'"),
        ({"r": ask() | {"fallback": {"set": 1}}}, "takes no 'fallback'"),
        ({"draft": shouts(), "r": ask(send_back_to="drift")}, "Did you mean 'draft'"),
        ({"draft": shouts(), "r": ask(send_back_to="draft")}, "does not run before"),
        ({"r": ask(send_back_to="r")}, "does not run before"),
        (between(sends()), "could repeat the step 'send'"),
        (between({"map": [1], "do": {"http": {"resource": "a", "method": "POST", "path": "/p"}}}), "request to '/p'"),
        (between({"flow": "sender", **TEXT}), "could repeat"),
        ({"draft": shouts(), "review": BACK, "log": sends(after="draft")}, "could repeat"),
        (then_send(lambda body: {"map": [1, 2], "do": body}), "could repeat"),
        ({"first": shouts(), "r": ask(jump_to="first")}, "does not run after"),
        ({"m": {"map": [1], "do": ask(jump_to="z")}, "z": shouts(after="m")}, "same block"),
        (passing(ask()), "would pass an approval"),
        (passing({"map": [1], "do": shouts(review_if=True)}), "would pass an approval"),
        (passing({"flow": "asker", **TEXT}), "would pass an approval"),
        (passing(shouts(), shouts("${work}")), "null"),
        ({"a": {"agent": {"instructions": "x", "tools": [{"call": "send", "approval": {"jump_to": "a"}}]}}}, "jump_to"),
    ],
)
def test_the_checker_refuses(nodes, words):
    (fault,) = faults(nodes, flows=FLOWS)
    assert words in fault


@pytest.mark.parametrize(
    "nodes",
    [
        between(sends(**UNDO)),
        between({"nodes": {"s": sends()}, **UNDO}),
        between({"flow": "careful", **TEXT}),
        then_send(lambda body: body),
        passing(shouts(), shouts("${work or 'none'}")),
        passing(shouts("${first}")) | {"first": shouts(after="review")},
        {"r": ask(levels=[{"approvers": "${input.note}", "when": "${input.note is not None}"}])},
    ],
)
def test_the_checker_accepts(nodes):
    assert defined(nodes, flows=FLOWS).root.nodes.keys() == nodes.keys()


@cs.step(idempotent=True)
def write(text: str, feedback: str | None = None) -> str:
    return text


@cs.step
def page(text: str) -> None:
    pass


@cs.agent(tools=[cs.tool(page, levels=[{"approvers": ["a"], "when": lambda args: args.text == "x"}], remind="1h")])
def helper(text: str) -> str:
    """Help."""


@cs.flow
def built(text: str, boss: str) -> str:
    draft = write(text, cs.feedback())
    review = cs.approval(
        draft,
        levels=[{"approvers": ["a", "b"], "need": "all"}, {"approvers": [boss], "when": cs.len(draft) > 9}],
        allow_starter=False,
        send_back_to=[draft],
        jump_to=["helper"],
        remind="1h",
        escalate={"after": "1d", "to": [boss]},
        notify=["mail", page],
        timeout="2d",
    )
    return helper(cs.or_(cs.set(review.value), ""))


def test_the_builder_takes_every_key_and_exports_them(tmp_path):
    review = built.root.nodes["review"]
    assert [(level.need, level.approvers.source) for level in review.levels] == [
        ("all", ["a", "b"]),
        ("any", ["${input.boss}"]),
    ]
    assert (review.send_back_to, review.jump_to, review.notify) == (("write",), ("helper",), ("mail", "page"))
    assert (review.allow_starter, review.remind, review.escalate.after, review.timeout) == (False, 3600, 86400, 172800)
    gate = built.root.nodes["helper"].members["page"].node.nodes["approval"]
    assert gate.remind == 3600 and "args.text" in gate.levels[0].when.source
    (tmp_path / "built.yaml").write_text(built.to_yaml())
    assert cs.load(tmp_path / "built.yaml").hash == built.hash


def test_a_notify_step_is_part_of_the_version_but_not_of_its_effects():
    spec = defined({"r": ask(notify=["send", "mail"])}).spec
    assert (list(spec["steps"]), spec["unsafe"]) == (["send"], False)
