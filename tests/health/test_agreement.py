"""inspect, check, doctor, survey, top and metrics all report the same problems."""

import re

import pytest

from qctl.cli.top import pages
from qctl.input.thresholds import METRIC_BY_PARAMETER
from tests.health.situations import HEALTHY, INCIDENTS, SERVER_INCIDENTS
from tests.support.metrics import series
from tests.support.rig import Rig

# The test servers have no persistence, and only doctor reports that as a problem.
DOCTOR_ONLY_TOPICS = {"persistence"}
EXIT_CODE_BY_LEVEL = {"critical": 2, "unknown": 3, "warning": 1}

# The topics of the findings that each threshold controls.
TOPICS_BY_THRESHOLD = {
    "max_age": {"unserved", "overdue", "old-backlog", "rate-too-low"},
    "max_expired": {"expired"},
    "max_failed": {"failed"},
    "max_quarantined": {"quarantined"},
    "max_blocked_keys": {"blocked-keys"},
    "max_job_time": {"long-job", "unleased"},
    "max_pause": {"paused"},
    "max_ids": {"id-retention"},
    "max_missing": {"missing"},
}


def problems(findings):
    return {f["topic"]: f["level"] for f in findings if f["level"] not in ("note", "ok")}


def problems_by_command(rig, code):
    """The problems that each of the six commands reports."""
    checked = rig.qctl("check", "--json", code=code).record["findings"]
    topics = {re.sub("[0-9]+", "0", f["text"]): f["topic"] for f in checked}
    doctor = problems(rig.qctl("doctor", "--json", code=8).records)
    (row,) = pages.QueuesPage(rig.client, None).load_rows()
    in_top = (
        re.fullmatch(r"(critical|unknown|warning): (?:server: )?(.*)", t.plain)
        for t in row.details()
    )
    exported = (s.labels for s in series(rig.qctl("metrics").out) if s.name == "qctl_finding")
    return {
        "inspect": problems(rig.qctl("inspect", "--json", code=None).record["findings"]),
        "check": problems(checked),
        "doctor": {
            topic: level for topic, level in doctor.items() if topic not in DOCTOR_ONLY_TOPICS
        },
        "survey": problems(rig.qctl("survey", "--json", code=None).record["findings"]),
        "top": {topics[re.sub("[0-9]+", "0", each[2])]: each[1] for each in in_top if each},
        "metrics": problems({"topic": each["code"], **each} for each in exported),
    }


def assert_all_agree(rig, set_up, expected):
    set_up(rig)
    code = next(
        (code for level, code in EXIT_CODE_BY_LEVEL.items() if level in expected.values()), 0
    )
    before, found = rig.snapshot(), problems_by_command(rig, code)
    assert found == dict.fromkeys(found, expected)
    assert rig.snapshot() == before


@pytest.mark.parametrize("name", INCIDENTS | HEALTHY)
def test_all_six_commands_agree(rig, name):
    assert_all_agree(rig, *(INCIDENTS | HEALTHY)[name])


@pytest.mark.parametrize("name", SERVER_INCIDENTS)
def test_all_six_commands_agree_on_a_problem_of_the_server(box, name):
    with Rig(box.standalone()) as rig:
        assert_all_agree(rig, *SERVER_INCIDENTS[name])


@pytest.mark.parametrize("name", INCIDENTS)
def test_a_threshold_that_is_off_hides_only_its_own_findings(solo, name):
    set_up, expected = INCIDENTS[name]
    set_up(solo)
    for parameter in METRIC_BY_PARAMETER:
        result = solo.client.check(**{parameter: "off"})
        hidden = TOPICS_BY_THRESHOLD.get(parameter, set())
        found = {each.topic: each.level for each in result.findings if each.is_problem}
        kept = {topic: level for topic, level in expected.items() if topic not in hidden}
        assert found == kept, parameter
        # `unchecked` lists what the default threshold would have found. The incident for max_ids
        # exceeds only the queue's stored threshold, and is far below the default.
        if parameter != "max_ids":
            assert set(result.unchecked) >= {f"jobs {topic}" for topic in expected.keys() & hidden}


def test_only_doctor_fails_on_a_server_without_persistence(solo):
    solo.fill("a")
    assert solo.run("check").record["findings"][0]["topic"] == "unserved"
    assert problems(solo.qctl("doctor", "--json", code=8).records) == {"persistence": "warning"}


def test_on_a_cluster_a_queue_has_the_findings_of_its_own_server(box):
    with Rig(box.cluster()) as rig:
        far = rig.far_sibling()
        rig.fill("a"), far.fill("a")
        far.redis.config_set("maxmemory-policy", "allkeys-lru")
        rig.run("check")
        assert f":{far.port}: eviction policy" in far.run("check", code=1).out
