"""What counts as telling a model its tool's result."""

import json

import pytest

from callsheet.adapters.model_calls import conveys

TEXT = 'Paid 30 to "Zoë"\nfor order 7, receipt sent to zoe@example.com'


@pytest.mark.parametrize(
    ("told", "result"),
    [
        ({"ok": True, "data": TEXT}, TEXT),
        (json.dumps({"data": TEXT}), TEXT),
        (json.dumps("已退款"), "已退款"),
        ({"paid": 30, "took": 1}, {"paid": 30}),
        (json.dumps({"paid": True}), {"paid": True}),
        (TEXT.replace("zoe@example.com", "[REDACTED_EMAIL]"), TEXT),
        ("[REDACTED_EMAIL]", "zoe@example.com"),
        ('{"to": "<email_hash:0a1b2c3d>"}', {"to": "zoe@example.com"}),
        ("************1111", "4111111111111111"),
        (f"{TEXT[:16]}... (truncated)", TEXT),
    ],
)
def test_a_result_may_be_reworked(told, result):
    assert conveys(told, result)


@pytest.mark.parametrize(
    "told",
    [
        "",
        "[cleared]",
        "[REDACTED]",
        "No mail reached [REDACTED_EMAIL]",
        "Blocked by policy.",
        "Could not pay 30. Try again.",
    ],
)
@pytest.mark.parametrize("result", [TEXT, "paid 30", {"paid": 30}])
def test_other_news_is_not_the_result(told, result):
    assert not conveys(told, result)
