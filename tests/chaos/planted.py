"""Checks that the campaign catches each bug in plants.py.

These tests are too slow for `make test`, so `make test-plants` runs them.
"""

import pytest

from tests.chaos import campaign
from tests.chaos.plants import ANY_FAULT, PLANTS
from tests.chaos.workload import BULK


def has_violation(report, rule):
    """Whether the report has a violation of `rule` that the planted bug must have caused.

    A run this short can end with work unfinished, which breaks two of the rules without any bug.
    """
    cases = report.violations.get(rule, ())
    if rule == "lost":
        unfinished_queues = {
            summary.queue for summary in report.violations.get("unfinished messages", ())
        }
        return BULK not in unfinished_queues and any(queue == BULK for queue, _ in cases)
    if rule == "a script never ran":
        return "edit" in cases and report.calls["edit"] >= 3
    return bool(cases)


@pytest.mark.timeout(400)
@pytest.mark.parametrize("name", PLANTS)
def test_the_campaign_catches_a_planted_bug(tmp_path, name):
    rule, fault, *_ = PLANTS[name]
    # An upgrade happens only once, and a worker that is stopped cannot be stopped again.
    kinds = [fault, ANY_FAULT] if fault in ("upgrade", "stopped worker") else [fault]
    # A run triggers the bug only by chance, so try longer and longer runs until one does.
    reports = (
        campaign.run(
            "standalone", tmp_path / str(scale), 0, 15 * scale, scale, name, kinds, wait_seconds=3
        )
        for scale in (1, 2, 4, 8)
    )
    assert any(has_violation(report, rule) for report in reports)
