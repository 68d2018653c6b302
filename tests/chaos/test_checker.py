import pytest

from tests.chaos import campaign


@pytest.mark.parametrize(
    ("plant", "fault", "count", "rule"),
    [
        ("no-fence", "stop", 25, "stale receipt honoured"),
        ("replay", "dropped reply", 10, "done twice in silence"),
        ("lossy-reclaim", "kill", 25, "lost"),
        ("no-id-record", "script flush", 5, "enqueued twice"),
        ("early-reclaim", "script flush", 25, "unexplained repeat"),
    ],
)
def test_the_checker_catches_a_planted_bug(tmp_path, plant, fault, count, rule):
    # Whether a fault meets a held claim is a matter of timing, so a campaign may need a second go.
    reports = (
        campaign.run("standalone", tmp_path / str(seed), 2000, count, seed, plant, only=[fault])
        for seed in range(4)
    )
    assert any(rule in report.violations for report in reports)
