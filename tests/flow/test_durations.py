import pytest

from callsheet.flow.durations import seconds


@pytest.mark.parametrize(
    ("written", "expected"),
    [("250ms", 0.25), ("30s", 30), ("10m", 600), ("4h", 14400), ("2d", 172800), ("1h30m", 5400), ("1.5", 1.5), (0, 0)],
)
def test_reads_durations(written, expected):
    assert seconds(written) == expected


@pytest.mark.parametrize("written", ["", "10x", "m", "-1s", "nan", -1, True, None, [], float("nan"), 1e999, 10**400])
def test_refuses_the_rest(written):
    with pytest.raises(ValueError, match="duration"):
        seconds(written)
