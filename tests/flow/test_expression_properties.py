"""Random expressions, compared with Python itself and with what inference says of them."""

import json
import warnings

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from callsheet.flow.contract import Contract
from callsheet.flow.expression_functions import FUNCTIONS
from callsheet.flow.inference import infer, narrow
from callsheet.flow.template import ExpressionError, Template
from callsheet.flow.types import parse_type

seeded = settings(derandomize=True, max_examples=400, deadline=None, suppress_health_check=list(HealthCheck))

NAMES = {"n": 3, "f": -1.5, "t": "a}中", "xs": [2, 0, 1], "d": {"a": 1, "b": None}, "maybe": None}
TYPES = {"n": "int", "f": "float", "t": "str", "xs": "list[int]", "d": {"a": "int", "b": "str | None"}}
SCOPE = {name: parse_type(written, {}) for name, written in {**TYPES, "maybe": "int | None"}.items()}
LEAVES = [*NAMES, "0", "1", "2", "-1", "0.5", "''", "'a'", "None", "True", "[]", "d['a']", "d['b']"]
SHARED = [f"({{0}} {sign} {{1}})" for sign in ("+", "-", "*", "/", "//", "<", ">=", "==", "!=", "in", "and", "or")]
SHARED += ["({0} < {1} <= {2})", "({0} if {1} else {2})", "(not {0})", "(-{0})", "({0} is None)", "[{0}, {1}]"]
SHARED += ["({0})[{1}]", "({0})[{1}:{2}]", "{{'a': {0}}}", "[{0} for n in {1} if {2}]", "any({0} for t in {1})"]
SHARED += [f"{name}({{0}})" for name in ("len", "min", "max", "all", "sorted", "abs", "int", "bool", "round", "list")]
OURS = [f"{name}({arguments})" for name in FUNCTIONS for arguments in ("{0}", "{0}, {1}", "{0}, {1}, {2}")]
OURS += ["({0} ** {1})", "({0} % {1})", "({0}).a", "[*{0}]", "{{**{0}}}", "{{{0}: {1} for n, t in {2}}}"]
OURS += ["max({0}, key=lambda n: {1}, default={2})", "enumerate({0}, start={1})", "(None not in {0})"]


def expressions(forms):
    def grow(parts):
        return st.builds(str.format, st.sampled_from(forms), parts, parts, parts)

    leaves = st.sampled_from(LEAVES)
    return grow(leaves | grow(leaves | grow(leaves)))


def outcome(text):
    try:
        return json.dumps(Template("${" + text + "}").evaluate(NAMES.__getitem__), allow_nan=False)
    except ExpressionError:
        return "error"


@seeded
@given(expressions(SHARED))
def test_results_match_python(text):
    try:
        with warnings.catch_warnings(action="ignore"):
            expected = json.dumps(eval(text, dict(NAMES)))
    except (TypeError, ValueError, LookupError, ArithmeticError):
        expected = "error"
    assert outcome(text) == expected


@seeded
@given(expressions(SHARED * 3 + OURS))
def test_results_are_json_of_the_inferred_type(text):
    schema, problems = infer("${" + text + "}", SCOPE)
    if (result := outcome(text)) != "error" and not problems:
        value = json.loads(result)
        assert Contract(schema).compile().is_valid(value)
        for name, narrowed in narrow("${" + text + "}", SCOPE, bool(value)).items():
            assert name not in NAMES or Contract(narrowed).compile().is_valid(NAMES[name])


PIECES = [*"${}()[]'\".,:*-\\#\n\0 ", "${", "$${", "d", "xs", "1", " for ", " in ", " if ", "lambda ", "from", "\ud800"]


@seeded
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=10).map("".join))
def test_any_text_compiles_or_is_reported_by_inference(inside):
    text = "${" + inside + "}"
    problems = infer(text, SCOPE)[1]
    try:
        Template(text)
    except ExpressionError as error:
        assert [problem.message for problem in problems] == [str(error)]
    else:
        assert isinstance(outcome(inside), str)
