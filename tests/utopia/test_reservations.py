import pytest

from tests.support.processes import QCTL, run
from tests.support.rig import envelope
from tests.utopia.conftest import Stock


def test_they_are_found_counted_and_listed(stock):
    stock.reserve("abc")
    stock.reserve("d", token="live", left=600)
    stock.send(("ZADD", stock.key("reservations"), 1, stock.key("reservations", "empty")))
    record = stock.qctl("inspect", "--json").record
    assert (record["queue"], record["utopia_reserved"], record["utopia_expired"]) == ("jobs", 4, 3)
    listed = stock.run("inspect", "--state", "utopia-reserved", "--payloads").records
    assert [(r["id"], r["payload"]["n"]) for r in listed] == list(zip("abcd", "abcd", strict=True))
    assert stock.run("status", "b").record["state"] == "claimed"
    assert "3 in a reservation that has run out" in stock.qctl("check", code=2).out
    metric = f'qctl_utopia_expired{{queue="jobs",queue_namespace="{stock.namespace}"}} 3.0'
    assert metric in stock.qctl("metrics").out


def test_one_that_still_runs_is_healthy_and_is_left(stock):
    stock.reserve("a", left=60)
    stock.qctl("check")
    result = stock.sweep()
    assert (result.requeued, result.waiting, 55 < result.run_again_seconds <= 61) == (0, 1, True)


def test_they_go_to_the_front_in_order_and_unchanged(stock):
    stock.push(envelope("next"))
    first, second = (stock.reserve(range(n, n + 300), f"t{n}", left=n - 999) for n in (0, 300))
    assert stock.queue.utopia.reclaim(3600, dry_run=True).requeued == 600
    assert stock.queue.utopia.reclaim(3600).requeued == 600
    assert stock.envelopes()["pending"] == [
        each.encode() for each in (*first, *second, envelope("next"))
    ]
    assert (stock.queue.utopia.inspect(), stock.sweep().requeued) == (None, 0)


def test_a_limit_takes_the_oldest(stock):
    stock.reserve("abc")
    result = stock.sweep(limit=2)
    assert (stock.origins(), result.remaining) == (["a", "b"], 1)


def test_one_that_is_renewed_meanwhile_is_left(appwrite):
    def renew(plan):
        return appwrite.reserve("b", left=60)

    appwrite.reserve("a")
    assert appwrite.client.rescue("utopia", "v1-mails", confirm=renew).live == 1
    assert appwrite.origins() == []


@pytest.mark.parametrize("command", ["inspect", "survey"])
def test_the_suggested_fix_keeps_the_order(box, command):
    with Stock(box.standalone(), "database_db_main", "utopia-queue") as stock:
        stock.strand("1")
        stock.reserve("2")
        stock.push(envelope("3"))
        shown = stock.qctl(command, env={"COLUMNS": "300"}).out
        assert "stop its workers first" in shown
        fix = next(line for line in shown.splitlines() if "qctl " in line)
        fix = fix[fix.index("qctl ") :].replace("qctl", QCTL, 1) + " --yes" * (command == "survey")
        assert run(["sh", "-c", fix], stock.env).code == 0
        if stock.listed():  # an hour passes, which is all that the second run needs
            assert stock.origins() in (["3"], ["2", "3"])
            stock.redis.hset(stock.store.keys.part("utopia-seen"), "1", "1 1")
            run(["sh", "-c", fix], stock.env)
        assert stock.origins() == ["1", "2", "3"]


def test_beside_a_killed_workers_heartbeat_it_says_when_to_run_again(stock):
    stock.strand("ab")
    stock.send(*(("SET", stock.key("claims", pid), "token", "EX", 90) for pid in "ab"))
    said = stock.qctl("utopia", "reclaim", "jobs", "--older-than", "0s").out
    assert "2 waiting: run again in 1m" in said and "remaining" not in said
    record = stock.run("utopia reclaim", "--older-than", "0s").record
    assert (record["waiting"], 80 < record["run_again_seconds"] <= 90) == (2, True)
