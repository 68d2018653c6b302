"""`make test-plants` runs these. They are too slow for `make test`."""

import pytest

from tests.chaos import campaign
from tests.chaos.plants import PLANTS


@pytest.mark.timeout(400)
@pytest.mark.parametrize("name", PLANTS)
def test_the_campaign_catches_a_planted_bug(tmp_path, name):
    rule, fault, *_ = PLANTS[name]
    # Whether a job or a fault meets the bug is a matter of chance, so it may need a longer go.
    reports = (
        campaign.run("standalone", tmp_path / str(n), 0, 15 * n, n, name, [fault], patience=3)
        for n in (1, 2, 4, 8)
    )
    assert any(rule in report.violations for report in reports)
