import pytest

from bench import plans


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_no_hot_query_does_more_work_as_the_database_or_a_run_grows(request, kind):
    findings = plans.check(
        request.getfixturevalue(f"{kind}_url"), tasks=10_000, per_run=1
    )  # tiny runs mislead the planner most
    assert findings and [finding for finding in findings if finding.fault] == []
