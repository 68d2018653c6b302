"""`qctl utopia reclaim`, for jobs in the processing list of PHP workers."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from qctl.foreign.utopia import move, sightings, state
from qctl.format.checks import CHUNK_COUNT
from tests.support import servers
from tests.support.rig import envelope

# A pid and its envelope, as utopia-php/queue 1.4.0 wrote them.
PID = "6b2dcd35189208.32748241"
BODY = (
    rb'{"pid":"6b2dcd35189208.32748241","queue":"v1-mails","timestamp":1798163765,"payload":'
    rb'{"n":2,"to":"user2@example.test","subject":"Gr\u00fc\u00dfe \/ \u4f60\u597d","tags":[]}}'
)


def reclaim(php, *flags, age="0s", **options):
    return php.run("utopia reclaim", "--older-than", age, *flags, **options)


def test_a_stuck_job_is_requeued_with_a_new_pid_and_its_other_bytes_unchanged(php):
    php.add_stuck([PID])
    php.send(("SET", php.key("jobs", PID), BODY), ("SET", php.key("owners", PID), "token"))
    assert reclaim(php).record["reclaimed"] == 1
    (data,) = php.envelopes()["pending"]
    new_pid = json.loads(data)["pid"]
    added = b',"recovered_from":"%s","attempts":1}' % PID.encode()
    assert new_pid != PID and data == BODY[:-1].replace(PID.encode(), new_pid.encode()) + added
    assert (php.listed(), php.jobs_keys(), php.stat("processing")) == ([], [], 0)
    assert php.send(("EXISTS", php.key("owners", PID))) == [0]


def test_age_counts_from_when_qctl_first_saw_the_job_and_not_from_its_timestamp(php):
    php.add_stuck("ab", timestamp=1)
    first = reclaim(php, age="15m").record
    assert (first["reclaimed"], first["too_young"], first["run_again_seconds"]) == (0, 2, 900)
    seen = php.store.keys.part("utopia-seen")
    php.redis.hset(seen, "a", f"{php.now() - 900_000} {php.now()}")
    output = php.qctl("utopia", "reclaim", "--all", "--older-than", "15m").out
    assert "1 reclaimed, 1 too young" in output and "run again in 1" in output
    assert (php.original_pids(), php.listed(), php.redis.hkeys(seen)) == (["a"], ["b"], [b"b"])


def test_a_job_with_a_heartbeat_is_never_reclaimed(php):
    php.add_stuck("abc")
    php.send(("SET", php.key("claims", "b"), "1", "EX", 90))
    assert reclaim(php).record["live"] == 1
    assert (php.original_pids(), php.listed(), php.stat("processing")) == (["a", "c"], ["b"], 1)


@pytest.mark.parametrize("front", [False, True])
def test_the_original_order_is_kept_across_batches(php, front):
    pids = [f"p{n}" for n in range(1300)]
    php.add_stuck(pids)
    php.push(envelope("backlog"))
    result = php.reclaim_now(front=front, limit=1100)
    assert (result.requeued, result.remaining, php.listed()) == (1100, 200, pids[1100:])
    assert php.original_pids() == (
        [*pids[:1100], "backlog"] if front else ["backlog", *pids[:1100]]
    )


def test_a_job_that_has_used_max_attempts_is_quarantined(php):
    php.queue.config(max_attempts=3)
    php.add_stuck("a", attempts=1)
    php.add_stuck("b", attempts=2)
    assert reclaim(php).record["quarantined"] == 1
    assert php.original_pids() == ["a"]
    assert [m.payload for m in php.queue.messages("quarantined", payloads=True)] == [b'{"n":"b"}']


def test_damaged_and_duplicate_entries_do_not_stop_a_reclaim(php):
    longer_named = php.sibling("jobs.x")
    longer_named.add_stuck(["own"])
    php.add_stuck(["gone", "twice", "igbinary", "junk", "twice", "last"])
    php.send(
        ("DEL", php.key("jobs", "gone")),
        ("SET", php.key("jobs", "igbinary"), b"\0\0\0\2\x14"),
        ("SET", php.key("jobs", "junk"), "junk"),
        ("SET", php.key("stats", "processing"), 2),
    )
    predicted = reclaim(php, "--dry-run").record
    assert len(php.listed()) == 6 and not php.queue.inspect().exists
    record = reclaim(php).record
    assert predicted == record | {"dry_run": True}
    counts = {"reclaimed": 2, "missing": 1, "duplicate": 1, "skipped": 1, "quarantined": 1}
    assert record.items() >= (counts | {"missing_ids": ["gone"]}).items()
    assert (php.original_pids(), php.listed()) == (["twice", "last"], ["igbinary"])
    assert (php.envelopes()["quarantined"], php.stat("processing")) == ([b"junk"], 0)
    assert (longer_named.listed(), longer_named.jobs_keys()) == (["own"], ["own"])


def test_concurrent_reclaims_enqueue_each_job_once(php):
    pids = [f"p{n}" for n in range(2000)]
    php.add_stuck(pids)
    with ThreadPoolExecutor(4) as pool:
        requeued = sum(pool.map(lambda _: php.reclaim_now().requeued, range(4)))
    # A job that has only moved within the list can count as raced, so reclaim once more.
    requeued += php.reclaim_now().requeued
    assert (requeued, sorted(php.original_pids())) == (2000, sorted(pids))
    assert (php.listed(), php.jobs_keys(), php.stat("processing")) == ([], [], 0)


@pytest.mark.parametrize("beyond", [0, 1, 5000])
def test_a_negative_depth_estimate_searches_only_the_oldest_end_of_the_list(beyond):
    at_the_front = move.stretch_around([0])
    assert move.stretch_around([-at_the_front[1] - beyond]) == at_the_front


def test_a_job_that_finishes_after_its_selection_is_not_requeued(php, monkeypatch):
    php.add_stuck("ab")
    read = state.read_bodies

    def finish_job_then_read(store, batch):
        php.send(("DEL", php.key("jobs", "a")), ("LREM", php.key("processing"), 1, "a"))
        return read(store, batch)

    monkeypatch.setattr(state, "read_bodies", finish_job_then_read)
    assert (php.reclaim_now().raced, php.original_pids()) == (1, ["b"])


def test_reclaim_works_on_a_full_server(php):
    php.add_stuck("ab")
    for port in servers.ports_of(php.url):
        php.cleanup.callback(servers.fill_memory(php.cleanup.enter_context(servers.client(port))))
    assert (php.reclaim_now().requeued, php.listed(), php.stat("processing")) == (2, [], 0)


def test_reclaim_goes_on_if_every_job_of_the_first_page_finishes_during_the_read(php, monkeypatch):
    """The next page is then read from the start of the list, and is one entry longer than usual."""
    pids = [str(number) for number in range(2 * CHUNK_COUNT + 1)]
    php.add_stuck(pids)
    read_ages = sightings.read_ages

    def finish_first_page_then_read(store, page, record):
        php.send(("LTRIM", php.key("processing"), 0, CHUNK_COUNT))
        return read_ages(store, page, record)

    monkeypatch.setattr(sightings, "read_ages", finish_first_page_then_read)
    assert php.queue.utopia.reclaim(60).too_young == len(pids)
