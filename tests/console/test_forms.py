"""Forms made from schemas, and values made readable."""

import pytest

from callsheet.errors import Refused
from callsheet.flow.define import define
from callsheet.flow.types import parse_type
from callsheet.runtime.starts import read_input
from callsheet.server.console.changes import changes
from callsheet.server.console.forms import form_for
from callsheet.server.console.values import shaped


def answers(form, *texts):
    return {field.name: text for field, text in zip(form.fields, texts, strict=True)}


def test_each_type_gets_its_control():
    written = {"a": "str", "b": "int", "c": "bool", "d": "list[str]", "e": "dict[str, int]", "f": "str | None"}
    form = form_for(parse_type(written, {}))
    assert [field.control for field in form.fields] == ["text", "number", "choice", "lines", "json", "text"]
    value = form.value(answers(form, "007", "12345678901234567890", "false", "x\n\ny", '{"k": 1}', "z"))
    assert value == {"a": "007", "b": 12345678901234567890, "c": False, "d": ["x", "y"], "e": {"k": 1}, "f": "z"}
    with pytest.raises(Refused, match="e is not valid JSON"):
        form.value(answers(form, "a", "1", "true", "d", "{", ""))


def test_fields_that_are_left_alone_keep_their_exact_values():
    shown = {"text": "\na\r\nb", "empty": "", "none": None, "lines": ["a\nb", ""], "edited": "old"}
    form = form_for({}, shown)
    untouched = {field.name: field.text for field in form.fields}
    assert not form.is_changed(untouched)
    assert form.value(untouched | {form.fields[-1].name: "new"}) == shown | {"edited": "new"}


def test_a_large_value_is_cut_unless_it_is_to_be_approved():
    value = [{"text": "x" * 50_000}] * 1000
    assert shaped(value).left_out > 0
    whole = shaped(value, whole=True)
    assert (whole.left_out, whole.content[-1].content[0][1].left_out) == (0, 0)


def test_changes_are_by_field_and_word():
    [change] = changes({"same": 1, "text": "pay 5 now"}, {"same": 1, "text": "pay 50 now"})
    assert change.field == "text"
    assert change.pieces == [("same", "pay "), ("removed", "5"), ("added", "50"), ("same", " now")]


def test_decimals_keep_their_digits():
    written = {"a": "Decimal", "b": "list[Decimal]"}
    flow = define({"flow": "f", "input": written, "nodes": {"a": {"set": 1}}}, steps={})
    form = form_for(flow.spec["input"])
    value = form.value(answers(form, "12.50", "[1.000000000000000001]"))
    assert read_input(flow, value)[1] == {"a": "12.50", "b": ["1.000000000000000001"]}
