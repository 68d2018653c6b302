import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from qctl.foreign.utopia import move, state
from tests.support import servers
from tests.support.rig import envelope

# As utopia-php/queue 1.4.0 wrote it.
PID = "6b2dcd35189208.32748241"
BODY = (
    rb'{"pid":"6b2dcd35189208.32748241","queue":"v1-mails","timestamp":1798163765,"payload":'
    rb'{"n":2,"to":"user2@example.test","subject":"Gr\u00fc\u00dfe \/ \u4f60\u597d","tags":[]}}'
)


def reclaim(stock, *flags, age="0s", **options):
    return stock.run("utopia reclaim", "--older-than", age, *flags, **options)


def test_a_stranded_message_returns_under_a_fresh_pid_with_its_bytes(stock):
    stock.strand([PID])
    stock.send(("SET", stock.key("jobs", PID), BODY), ("SET", stock.key("owners", PID), "token"))
    assert reclaim(stock).record["reclaimed"] == 1
    (data,) = stock.envelopes()["pending"]
    fresh = json.loads(data)["pid"]
    added = b',"recovered_from":"%s","attempts":1}' % PID.encode()
    assert fresh != PID and data == BODY[:-1].replace(PID.encode(), fresh.encode()) + added
    assert (stock.listed(), stock.jobs_keys(), stock.stat("processing")) == ([], [], 0)
    assert stock.send(("EXISTS", stock.key("owners", PID))) == [0]


def test_age_counts_from_the_first_sighting_and_never_from_the_timestamp(stock):
    stock.strand("ab", timestamp=1)
    first = reclaim(stock, age="15m").record
    assert (first["reclaimed"], first["too_young"], first["run_again_seconds"]) == (0, 2, 900)
    seen = stock.store.keys.part("utopia-seen")
    stock.redis.hset(seen, "a", f"{stock.now() - 900_000} {stock.now()}")
    said = stock.qctl("utopia", "reclaim", "--all", "--older-than", "15m").out
    assert "1 reclaimed, 1 too young" in said and "run again in 1" in said
    assert (stock.origins(), stock.listed(), stock.redis.hkeys(seen)) == (["a"], ["b"], [b"b"])


def test_a_live_heartbeat_always_protects(stock):
    stock.strand("abc")
    stock.send(("SET", stock.key("claims", "b"), "1", "EX", 90))
    assert reclaim(stock).record["live"] == 1
    assert (stock.origins(), stock.listed(), stock.stat("processing")) == (["a", "c"], ["b"], 1)


@pytest.mark.parametrize("front", [False, True])
def test_the_original_order_is_kept_across_batches(stock, front):
    pids = [f"p{n}" for n in range(1300)]
    stock.strand(pids)
    stock.push(envelope("backlog"))
    tally = stock.sweep(front=front, limit=1100)
    assert (tally.requeued, tally.remaining, stock.listed()) == (1100, 200, pids[1100:])
    assert stock.origins() == ([*pids[:1100], "backlog"] if front else ["backlog", *pids[:1100]])


def test_max_attempts_holds(stock):
    stock.queue.config(max_attempts=3)
    stock.strand("a", attempts=1)
    stock.strand("b", attempts=2)
    assert reclaim(stock).record["quarantined"] == 1
    assert stock.origins() == ["a"]
    assert [m.payload for m in stock.queue.messages("quarantined", payloads=True)] == [b'{"n":"b"}']


def test_odd_entries_are_each_handled_and_none_stops_the_sweep(stock):
    longer = stock.sibling("jobs.x")
    longer.strand(["own"])
    stock.strand(["gone", "twice", "igbinary", "junk", "twice", "last"])
    stock.send(
        ("DEL", stock.key("jobs", "gone")),
        ("SET", stock.key("jobs", "igbinary"), b"\0\0\0\2\x14"),
        ("SET", stock.key("jobs", "junk"), "junk"),
        ("SET", stock.key("stats", "processing"), 2),
    )
    foretold = reclaim(stock, "--dry-run").record
    assert len(stock.listed()) == 6 and not stock.queue.inspect().exists
    record = reclaim(stock).record
    assert foretold == record | {"dry_run": True}
    counts = {"reclaimed": 2, "missing": 1, "duplicate": 1, "skipped": 1, "quarantined": 1}
    assert record.items() >= (counts | {"missing_ids": ["gone"]}).items()
    assert (stock.origins(), stock.listed()) == (["twice", "last"], ["igbinary"])
    assert (stock.envelopes()["quarantined"], stock.stat("processing")) == ([b"junk"], 0)
    assert (longer.listed(), longer.jobs_keys()) == (["own"], ["own"])


def test_concurrent_sweeps_enqueue_each_once(stock):
    pids = [f"p{n}" for n in range(2000)]
    stock.strand(pids)
    with ThreadPoolExecutor(4) as pool:
        requeued = sum(pool.map(lambda _: stock.sweep().requeued, range(4)))
    requeued += stock.sweep().requeued  # a sweep may count as raced what another only shifted
    assert (requeued, sorted(stock.origins())) == (2000, sorted(pids))
    assert (stock.listed(), stock.jobs_keys(), stock.stat("processing")) == ([], [], 0)


@pytest.mark.parametrize("beyond", [0, 1, 5000])
def test_a_sweep_that_is_overtaken_looks_at_the_front_and_not_at_the_whole_list(beyond):
    at_the_front = move.stretch_of([0])
    assert move.stretch_of([-at_the_front[1] - beyond]) == at_the_front


def test_a_job_that_its_worker_finishes_after_the_choice_is_not_requeued(stock, monkeypatch):
    stock.strand("ab")
    read = state.bodies

    def commit_then_read(store, batch):
        stock.send(("DEL", stock.key("jobs", "a")), ("LREM", stock.key("processing"), 1, "a"))
        return read(store, batch)

    monkeypatch.setattr(state, "bodies", commit_then_read)
    assert (stock.sweep().raced, stock.origins()) == (1, ["b"])


def test_a_full_server_is_swept(stock):
    stock.strand("ab")
    for port in servers.ports_of(stock.url):
        stock.cleanup.callback(
            servers.fill_memory(stock.cleanup.enter_context(servers.client(port)))
        )
    assert (stock.sweep().requeued, stock.listed(), stock.stat("processing")) == (2, [], 0)
