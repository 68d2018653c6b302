"""`make test-plants` runs these. They are too slow for `make test`."""

import pytest

from tests.chaos import campaign
from tests.chaos.plants import PLANTS
from tests.chaos.terms import BULK


def shows(report, rule):
    """A go this short can end with work undone, which breaks two rules without any bug."""
    cases = report.violations.get(rule, ())
    if rule == "lost":
        unfinished = {summary.queue for summary in report.violations.get("left behind", ())}
        return BULK not in unfinished and any(queue == BULK for queue, _ in cases)
    if rule == "a script never ran":
        return "edit" in cases and report.calls["edit"] >= 3
    return bool(cases)


@pytest.mark.timeout(400)
@pytest.mark.parametrize("name", PLANTS)
def test_the_campaign_catches_a_planted_bug(tmp_path, name):
    rule, fault, *_ = PLANTS[name]
    # Whether a job or a fault meets the bug is a matter of chance, so it may need a longer go.
    reports = (
        campaign.run("standalone", tmp_path / str(n), 0, 15 * n, n, name, [fault], patience=3)
        for n in (1, 2, 4, 8)
    )
    assert any(shows(report, rule) for report in reports)
