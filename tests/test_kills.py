from types import SimpleNamespace

import pytest

from bench.kills import DONE, UNDONE, check, survive_kills


def test_real_kills_repeat_no_effect_and_lose_nothing(db):
    counts = survive_kills(db, kills=6)
    assert counts["runs"] > 0 and counts["effects"] >= len(DONE) * counts["runs"]


@pytest.mark.parametrize(
    ("happened", "acknowledged", "complaint"),
    [
        (DONE + UNDONE + UNDONE[-1:], set(), "twice"),
        (DONE + UNDONE[::-1], set(), "ended as"),
        (DONE[1:] + UNDONE, set(), "had the effects"),
        (DONE + UNDONE, {"SUCCEEDED"}, "was lost"),
    ],
)
def test_the_audit_notices_a_broken_guarantee(happened, acknowledged, complaint):
    failed = SimpleNamespace(id="r", state="FAILED", output=None, input={"succeed": False})
    check(failed, DONE + UNDONE, {"FAILED"})
    with pytest.raises(AssertionError, match=complaint):
        check(failed, happened, acknowledged)
