"""Incidents, and healthy situations that resemble them. Each is set up on an empty queue."""

from qctl.connection import blocking
from qctl.storage import worker_reports
from tests.support.rig import envelope

MINUTE, HOUR, DAY = 60, 3600, 86400

INCIDENTS, HEALTHY, SERVER_INCIDENTS = {}, {}, {}


def incident(table=INCIDENTS, **problems):
    """Register the decorated function in `table`, with the findings that its situation causes.

    `problems` gives the level of each finding by its topic, with _ in place of a hyphen.
    """

    def add(set_up):
        levels = {topic.replace("_", "-"): level for topic, level in problems.items()}
        table[set_up.__name__] = set_up, levels
        return set_up

    return add


healthy = incident(HEALTHY)


def backlog(rig, seconds, count=3):
    """Push `count` messages that have already waited for `seconds`."""
    since = rig.now() // 1000 - seconds
    rig.push(*(envelope(f"waiting-{n}", timestamp=since) for n in range(count)))


def worker(rig, owner="web-1:7", dead_for=None, progress=None, **fields):
    """Send a worker's report. With `dead_for`, the worker has been dead for so many seconds."""
    report = {"owner": owner, "running": 1, "lease_ms": 1000 * DAY} | fields
    blocking.run(worker_reports.send_report(rig.store, owner, 1000 * HOUR, report, progress or {}))
    if dead_for is not None:
        rig.redis.zadd(rig.keys["workers"], {owner: rig.now() - 1000 * dead_for})


def running_job(rig, seconds, lease=DAY, owner="web-1:7"):
    """Claim a new message, backdate the claim by `seconds`, and return the claim's receipt."""
    rig.age(*rig.claimed("j", lease=lease, owner=owner), seconds=seconds)
    return next(rig.queue.messages("claimed")).receipt


def overdue(rig, seconds):
    """Make every delayed message overdue by `seconds`."""
    tokens = rig.redis.zrange(rig.keys["delayed"], 0, -1)
    rig.redis.zadd(rig.keys["delayed"], dict.fromkeys(tokens, rig.now() - 1000 * seconds))


def paused_for(rig, seconds):
    rig.fill("a")
    rig.queue.pause(reason="migration")
    rig.redis.hincrby(rig.keys["meta"], "paused_at", -1000 * seconds)


@incident(unserved="critical")
def a_backlog_that_nobody_has_served_for_two_hours(rig):
    rig.queue.config(max_attempts=3)
    backlog(rig, 2 * HOUR)


@incident(unserved="critical")
def a_backlog_whose_worker_stopped_ten_minutes_ago(rig):
    backlog(rig, 10 * MINUTE)
    worker(rig, dead_for=10 * MINUTE, running=0, stopped=True)


@healthy
def a_fresh_backlog(rig):
    rig.fill(range(1000))


@healthy
def a_worker_that_restarts_during_a_deploy(rig):
    backlog(rig, 10 * MINUTE)
    worker(rig, dead_for=20, running=0, stopped=True)


@healthy
def a_worker_that_a_deploy_killed_and_replaced(rig):
    rig.claimed("a", lease=50, owner="old:7")
    worker(rig, "old:7", dead_for=1)
    worker(rig, "new:7", running=0)


@healthy
def a_deploy_that_requeued_long_jobs(rig):
    backlog(rig, 5 * HOUR, count=2)
    for claim in rig.queue.claim(lease=HOUR, count=2):
        rig.age(claim, 5 * HOUR)
    released, killed = rig.queue.messages("claimed")
    rig.queue.release(released.receipt, front=True)
    rig.expire(killed)
    rig.queue.drain()


@healthy
def a_busy_queue_that_keeps_up(rig):
    rig.queue.ack(*rig.claimed(range(500)))
    rig.claimed("abc", owner="web-1:7")
    backlog(rig, 10 * MINUTE, count=500)
    worker(rig)


@incident(old_backlog="warning")
def a_backlog_that_its_workers_do_not_keep_up_with(rig):
    rig.claimed("a", owner="web-1:7")
    backlog(rig, 2 * HOUR)
    worker(rig)


@healthy
def a_nightly_backlog_within_its_max_age(rig):
    rig.queue.config(max_age="1d")
    backlog(rig, 9 * HOUR)


@incident(overdue="critical")
def overdue_delayed_messages(rig):
    rig.fill("ab", delay=HOUR)
    overdue(rig, 10 * MINUTE)


@healthy
def delayed_messages_whose_time_has_not_come(rig):
    rig.fill("ab", delay=DAY)


@incident(long_job="critical")
def a_hung_job_among_others_that_finish(rig):
    running_job(rig, 2 * HOUR)
    worker(rig)
    rig.queue.ack(*rig.claimed("abc"))


@incident(long_job="warning")
def a_job_whose_progress_has_stopped(rig):
    worker(rig, progress={running_job(rig, DAY): (rig.now() - 40_000 * MINUTE, "page 3")})


@healthy
def a_long_job_that_reports_progress(rig):
    worker(rig, progress={running_job(rig, 5 * HOUR): (rig.now(), "page 9,000")})


@incident(dead_worker="critical")
def a_claim_whose_worker_is_dead(rig):
    running_job(rig, MINUTE)
    worker(rig, dead_for=30)


@incident(expired="critical")
def an_expired_lease(rig):
    rig.expired("a")


@incident(unleased="critical")
def claims_with_no_lease_that_are_days_old(rig):
    running_job(rig, 3 * DAY, lease=None)


@healthy
def a_claim_loop_with_no_lease_in_the_middle_of_a_job(rig):
    running_job(rig, 10 * MINUTE, lease=None)
    backlog(rig, 10 * MINUTE)


@incident(failed="warning")
def a_queue_full_of_failures(rig):
    rig.failed(range(100))


@healthy
def a_retry_that_waits_for_its_backoff(rig):
    rig.queue.config(backoff=(HOUR, HOUR))
    rig.queue.reject(*rig.claimed("a"), retry=True)


@incident(quarantined="critical")
def a_quarantined_message(rig):
    rig.queue.quarantine(*rig.claimed("a"))


@incident(blocked_keys="critical", failed="warning")
def a_blocked_key(rig):
    rig.fill("ab", key="acme")
    rig.queue.reject(*rig.queue.claim())


@incident(paused="warning")
def a_queue_left_paused(rig):
    paused_for(rig, 5 * HOUR)


@incident(paused="warning")
def a_queue_that_an_earlier_release_left_paused(rig):
    rig.redis.hset(rig.keys["meta"], mapping={"version": 1, "paused": 1})
    backlog(rig, 5 * HOUR)


@healthy
def a_short_pause(rig):
    paused_for(rig, 10 * MINUTE)
    backlog(rig, 10 * MINUTE)


@incident(rate_too_low="warning")
def a_backlog_that_its_rate_limit_cannot_clear(rig):
    rig.queue.config(rate="1/m")
    rig.fill(range(1000))
    worker(rig, running=0)


@healthy
def a_backlog_that_its_rate_limit_can_clear(rig):
    rig.queue.config(rate="1/m")
    rig.fill(range(30))
    rig.queue.ack(*rig.queue.claim())
    worker(rig, running=0)


@incident(lost_meta="critical")
def a_lost_meta_key(rig):
    rig.fill("ab")
    rig.redis.delete(rig.keys["meta"])
    rig.external_pushes = None


@incident(missing="critical", stranded_keys="critical")
def a_lost_followers_key(rig):
    rig.fill("abc", key="acme")
    rig.redis.delete(rig.keys["followers"])
    rig.external_pushes = None


@incident(inconsistent="critical")
def a_lost_leases_key(rig):
    rig.claimed("ab")
    rig.redis.delete(rig.keys["leases"])
    rig.is_broken = True


@incident(id_retention="warning")
def more_ids_than_max_ids_with_no_retention(rig):
    rig.queue.config(max_ids="5,off")
    rig.queue.ack(*rig.claimed(range(6)))


@healthy
def more_ids_than_max_ids_with_a_retention(rig):
    more_ids_than_max_ids_with_no_retention(rig)
    rig.queue.config(id_retention=DAY)


@incident(broken="unknown")
def a_redis_key_of_the_wrong_type(rig):
    rig.fill("a")
    rig.redis.set(rig.keys["failed"], "a string")
    rig.is_broken = True


@incident(SERVER_INCIDENTS, eviction="warning")
def a_server_that_may_evict_keys(rig):
    rig.fill("a")
    rig.redis.config_set("maxmemory-policy", "allkeys-lru")


@incident(SERVER_INCIDENTS, eviction="warning", evicted="warning")
def a_server_that_has_evicted_keys(rig):
    rig.fill("a")
    rig.redis.set("cache", "x", ex=HOUR)
    rig.redis.config_set("maxmemory-policy", "volatile-lru")
    rig.redis.config_set("maxmemory", 1)
    rig.redis.ping()
    rig.redis.config_set("maxmemory", "1gb")


@incident(SERVER_INCIDENTS, writes="critical", memory="warning")
def a_full_server(rig):
    rig.fill("a")
    rig.redis.config_set("maxmemory", 1)
