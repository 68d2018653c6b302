"""Thresholds, given as flags of check or stored in a queue's config."""

import io
import json

import pytest

from qctl import InvalidInput
from qctl.input import thresholds
from tests.health.situations import HOUR, backlog, running_job, worker

ALL_OFF = [
    word
    for name in thresholds.METRIC_BY_PARAMETER
    for word in (f"--{name.replace('_', '-')}", "off")
]


@pytest.mark.parametrize(
    ("flag", "ok", "warning", "critical"),
    [
        ("--max-pending", "3,4", "2,3", "0,1"),
        ("--max-failed", "1,1", "0,1", "0"),
        ("--max-expired", "1,2", "0,1", "0,0"),
        ("--max-quarantined", "1,2", "0,off", "0,0"),
        ("--max-age", "1h, 90m", "1h,3h", "30m,1h"),
        ("--max-job-time", "3h,4h", "1h,3h", "30m,1h"),
        ("--min-workers", "0,0", "1,0", "2,1"),
        ("--max-ids", "9", "1,OFF", "1"),
    ],
)
def test_each_threshold_gives_ok_warning_or_critical_as_a_flag_and_when_stored(
    solo, flag, ok, warning, critical
):
    solo.failed("f")
    solo.queue.quarantine(*solo.claimed("q"))
    solo.expired("e")
    running_job(solo, 2 * HOUR)
    backlog(solo, 2 * HOUR)
    solo.run("config", *ALL_OFF)
    for code, text in enumerate((ok, warning, critical)):
        solo.run("check", flag, text, code=code)
        solo.run("config", flag, text)
        solo.run("check", code=code)
        solo.run("check", flag, "off")


def test_one_check_applies_each_queues_own_thresholds(rig):
    nightly, payments = rig.sibling("nightly"), rig.sibling("payments")
    assert nightly.run("config", "--max-age", "24 h").record["thresholds"] == {"max_age": "1d"}
    assert "max-age 30s,2m" in rig.qctl("config", "payments", "--max-age", "30,120").out
    backlog(nightly, 9 * HOUR)
    backlog(payments, 60)
    worker(payments)
    line = rig.qctl("check", code=1).out
    assert (
        "WARNING - payments: the oldest message has waited 1m" in line and "more than 30s |" in line
    )
    assert "s;;86400;0" in line and "s;30;120;0" in line
    assert "CRITICAL - nightly" in rig.qctl("check", "--max-age", "1h", code=2).out
    assert "thresholds" not in nightly.run("config", "--max-age", "default").record
    nightly.run("check", code=2)
    assert [event.reason for event in nightly.queue.log()] == ["max-age 1d", "max-age default"]


def test_an_explicit_max_job_time_also_applies_to_a_job_that_reports_progress(solo):
    worker(solo, progress={running_job(solo, 2 * HOUR): (solo.now(), "page 9")})
    solo.run("check")
    assert (
        "has run for 2h on web-1:7, more than 1h"
        in solo.run("check", "--max-job-time", "1h", code=2).out
    )


def test_stored_thresholds_are_exported_and_imported(solo):
    stored = solo.queue.config(max_age=(300, 900), max_failed="off", min_workers=2).thresholds
    assert stored == {"max_age": "5m,15m", "max_failed": "off", "min_workers": "2"}
    solo.queue.export(file := io.BytesIO())
    copy = solo.sibling("copy").queue
    copy.config(min_workers=1)
    copy.import_(io.BytesIO(file.getvalue()))
    assert copy.config().thresholds == stored | {"min_workers": "1"}
    assert json.loads(file.getvalue().splitlines()[0])["version"] == solo.queue.config().format == 3


def test_each_stored_threshold_reads_back_under_its_own_name(solo):
    given = {name: str(n) for n, name in enumerate(thresholds.METRIC_BY_PARAMETER, 1)}
    stored = solo.queue.config(**given).thresholds
    assert {name: text.rstrip("s") for name, text in stored.items()} == given


def test_a_stored_threshold_that_cannot_be_read_is_unknown(solo):
    solo.fill("a")
    solo.redis.hset(solo.keys["meta"], "threshold_max_failed", "many")
    fix = solo.run("check", code=3).record["findings"][0]["fix"]
    assert fix == "qctl config jobs --max-failed default"


@pytest.mark.parametrize(
    "wrong", ["5,1", "1,000", "1,2,3", ",1", "-1", "1.5", "", "9" * 5000, "of"]
)
def test_an_invalid_threshold_is_refused_and_the_error_names_it(solo, wrong):
    assert "UNKNOWN - max-pending" in solo.qctl("check", "--max-pending", wrong, code=3).out
    assert "max-pending" in solo.run("config", "--max-pending", wrong, code=2).err
    with pytest.raises(InvalidInput, match="max-age"):
        solo.queue.config(max_age=(900, 300), max_attempts=2)
    assert solo.client.queues() == []


def test_a_warning_shows_in_the_performance_data_and_does_not_hide_an_unknown(solo):
    solo.fill("ab")
    line = solo.qctl("check", "--max-pending", "1,5", "--min-workers", "1,0", code=1).out
    assert line.startswith("QCTL WARNING - jobs: 2 pending, more than 1; jobs: 0 workers, fewer ")
    assert "'jobs_pending'=2;1;5;0" in line and "'jobs_workers'=0;1:;0:;0" in line
    solo.qctl("check", "jobs", "typo", "--max-pending", "1,5", code=3)
