"""Reservations: messages that a PHP worker has taken into a list with a deadline."""

import pytest

from tests.support.processes import QCTL, run
from tests.support.rig import envelope
from tests.utopia.conftest import PhpQueue


def test_reservations_are_found_counted_and_listed(php):
    php.reserve("abc")
    php.reserve("d", token="live", expires_in=600)
    php.send(("ZADD", php.key("reservations"), 1, php.key("reservations", "empty")))
    record = php.qctl("inspect", "--json").record
    assert (record["queue"], record["utopia_reserved"], record["utopia_expired"]) == ("jobs", 4, 3)
    listed = php.run("inspect", "--state", "utopia-reserved", "--payloads").records
    assert [(r["id"], r["payload"]["n"]) for r in listed] == list(zip("abcd", "abcd", strict=True))
    assert php.run("status", "b").record["state"] == "claimed"
    assert "3 in a reservation that has run out" in php.qctl("check", code=2).out
    metric = f'qctl_utopia_expired{{queue="jobs",queue_namespace="{php.namespace}"}} 3.0'
    assert metric in php.qctl("metrics").out


def test_an_unexpired_reservation_is_healthy_and_is_not_reclaimed(php):
    php.reserve("a", expires_in=60)
    php.qctl("check")
    result = php.reclaim_now()
    assert (result.requeued, result.waiting, 55 < result.run_again_seconds <= 61) == (0, 1, True)


def test_reserved_messages_go_to_the_front_in_order_and_unchanged(php):
    php.push(envelope("next"))
    first, second = (php.reserve(range(n, n + 300), f"t{n}", expires_in=n - 999) for n in (0, 300))
    assert php.queue.utopia.reclaim(3600, dry_run=True).requeued == 600
    assert php.queue.utopia.reclaim(3600).requeued == 600
    assert php.envelopes()["pending"] == [
        each.encode() for each in (*first, *second, envelope("next"))
    ]
    assert (php.queue.utopia.inspect(), php.reclaim_now().requeued) == (None, 0)


def test_a_reclaim_with_a_limit_takes_the_oldest_messages(php):
    php.reserve("abc")
    result = php.reclaim_now(limit=2)
    assert (php.original_pids(), result.remaining) == (["a", "b"], 1)


def test_a_reservation_that_is_renewed_after_the_plan_is_left_alone(appwrite):
    def renew(plan):
        return appwrite.reserve("b", expires_in=60)

    appwrite.reserve("a")
    assert appwrite.client.rescue("utopia", "v1-mails", confirm=renew).live == 1
    assert appwrite.original_pids() == []


@pytest.mark.parametrize("command", ["inspect", "survey"])
def test_the_suggested_fix_keeps_the_order(box, command):
    with PhpQueue(box.standalone(), "database_db_main", "utopia-queue") as php:
        php.add_stuck("1")
        php.reserve("2")
        php.push(envelope("3"))
        shown = php.qctl(command, env={"COLUMNS": "300"}).out
        assert "stop its workers first" in shown
        fix = next(line for line in shown.splitlines() if "qctl " in line)
        fix = fix[fix.index("qctl ") :].replace("qctl", QCTL, 1)
        if command == "survey":
            fix += " --yes"
        assert run(["sh", "-c", fix], php.env).code == 0
        if php.listed():  # the job was too young, so backdate when qctl first saw it and run again
            assert php.original_pids() in (["3"], ["2", "3"])
            php.redis.hset(php.store.keys.part("utopia-seen"), "1", "1 1")
            run(["sh", "-c", fix], php.env)
        assert php.original_pids() == ["1", "2", "3"]


def test_reclaim_says_when_a_killed_workers_heartbeat_expires(php):
    php.add_stuck("ab")
    php.send(*(("SET", php.key("claims", pid), "token", "EX", 90) for pid in "ab"))
    output = php.qctl("utopia", "reclaim", "jobs", "--older-than", "0s").out
    assert "2 waiting: run again in 1m" in output and "remaining" not in output
    record = php.run("utopia reclaim", "--older-than", "0s").record
    assert (record["waiting"], 80 < record["run_again_seconds"] <= 90) == (2, True)
