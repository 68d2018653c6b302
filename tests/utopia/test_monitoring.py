"""How inspect, check, metrics, doctor and the core commands treat the lists of PHP workers."""

import pytest

from tests.support.processes import qctl


def test_a_queue_with_only_php_lists_is_found_and_decoded(php):
    php.add_stuck("ab")
    php.sibling("only.failed").add_stuck("c", "failed")
    php.send(("LPUSH", php.key("poison"), "junk"))
    found = {record["queue"]: record["utopia"] for record in php.qctl("inspect", "--json").records}
    assert found == {
        "jobs": {"processing": 2, "failed": 0, "dead": 0, "poison": 1},
        "only.failed": {"processing": 0, "failed": 1, "dead": 0, "poison": 0},
    }
    listed = php.run("inspect", "--state", "processing", "--payloads").records
    assert [(r["id"], r["payload"]) for r in listed] == [("a", {"n": "a"}), ("b", {"n": "b"})]
    assert php.run("inspect", "--state", "poison", "--payloads").record["payload"] == "anVuaw=="


@pytest.mark.parametrize("part", ["processing", "failed", "dead", "poison"])
def test_a_stuck_or_failed_job_shows_in_inspect_check_metrics_and_doctor(appwrite, part):
    appwrite.add_stuck("a", part)
    assert "! v1-mails" in appwrite.qctl("inspect").out
    flags = ("--max-failed", 0) if part in ("failed", "dead") else ()
    assert "CRITICAL" in appwrite.qctl("check", *flags, code=2).out
    assert f'state="{part}"}} 1.0' in appwrite.qctl("metrics").out
    findings = appwrite.qctl("doctor", "--json", code=8).records
    assert ("warning" if flags else "critical", f"utopia-{part}") in [
        (f["level"], f["topic"]) for f in findings
    ]


def test_a_job_with_a_live_heartbeat_is_healthy(appwrite):
    appwrite.add_stuck("a")
    appwrite.send(("SET", appwrite.key("claims", "a"), 1))
    assert "QCTL OK" in appwrite.qctl("check").out


def test_core_commands_leave_php_lists_alone_and_say_what_php_ignores(appwrite):
    appwrite.add_stuck("a")
    for verb in ("drain", "reclaim"):
        assert "qctl utopia reclaim v1-mails" in appwrite.run(verb).err
    for command in (["retry", "--all"], ["inspect", "--state", "failed"]):
        assert "Utopia's own lists" in appwrite.run(*command).err
    assert appwrite.listed() == ["a"]
    assert "PHP workers ignore a pause" in appwrite.run("pause").err
    assert "PHP workers ignore delayed" in appwrite.run("publish", "{}", "--delay", "1m").err
    assert "--namespace utopia-queue" in qctl("inspect", "-u", appwrite.url).err
