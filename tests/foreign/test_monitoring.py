"""check, metrics, top and completion, with the queues of other systems."""

import re
import time
from urllib.request import urlopen

import pytest
from prometheus_client.parser import text_string_to_metric_families

from qctl.cli.top.foreign import AllQueuesPage
from qctl.connection.transport import Transport
from qctl.testing.sandbox import HOST
from tests.support import servers
from tests.support.processes import ROOT, qctl
from tests.support.rig import envelope
from tests.support.systems import RQ, BullMQ, Celery, Laravel
from tests.support.top import drive


def test_check_covers_other_systems_only_with_the_foreign_flag(site, queue_class):
    site.client.queue("own").publish("x")
    queue = queue_class(site)
    queue.add_stuck("a")
    site.qctl("check")
    output = site.qctl("check", "--foreign", code=2).out
    assert f"CRITICAL - {queue_class.system} mail" in output and ": 1 stuck" in output
    site.qctl("check", "--foreign", "--max-expired", "0,5", code=1)
    site.qctl("check", "--foreign", "own")
    queue.rescue()
    site.qctl("check", "--foreign", "mail", "--max-age", "off")
    assert (
        site.client.check(foreign=True, max_pending=0, max_age="off")
        .problems[-1]
        .endswith("1 pending, more than 0")
    )


def test_a_threshold_on_a_figure_that_is_not_stored_is_unknown(solo_site):
    Celery(solo_site).add_stuck("a")
    assert solo_site.client.check(foreign=True, older_than=10**4).status == "ok"
    flags = "--foreign", "--min-workers", 1, "--older-than", "1d"
    assert "min-workers needs is not stored" in solo_site.qctl("check", *flags, code=3).out
    assert "needs --foreign" in solo_site.qctl("check", "--older-than", "1h", code=3).out


@pytest.mark.parametrize(
    ("key", "score_per_second"),
    [
        ("rq:scheduled:mail", 1),
        ("bull:mail:delayed", 4096_000),
        ("qctl:delayed:{a.queue.mail}", 1000),
    ],
)
def test_overdue_delayed_jobs_count_against_max_age(solo_site, key, score_per_second):
    RQ(solo_site)
    BullMQ(solo_site)
    solo_site.ask("HSET", "qctl:meta:{a.queue.mail}", "version", 1)
    if key.startswith("qctl"):
        solo_site.ask("HSET", "qctl:waiting:{a.queue.mail}", "a", envelope("a"))
    solo_site.ask("ZADD", key, round(time.time() + 600) * score_per_second, "a")
    assert solo_site.client.check(foreign=True, max_age=300).status == "ok"
    solo_site.ask("ZADD", key, round(time.time() - 600) * score_per_second, "a")
    assert solo_site.client.check(foreign=True, max_age=300).status == "critical"
    assert solo_site.client.check(foreign=True).findings[0].topic == "overdue"


def test_a_backlog_of_another_system_that_nobody_serves_is_critical(solo_site):
    solo_site.ask("XADD", "orders", f"{round(time.time() - 600)}000-0", "order", 1)
    solo_site.ask("XGROUP", "CREATE", "orders", "billing", 0)
    assert (
        "CRITICAL - streams orders billing: nobody"
        in solo_site.qctl("check", "--foreign", code=2).out
    )
    labels = 'code="unserved",consumer_group="billing",level="critical",prefix="",queue="orders"'
    assert f"qctl_finding{{{labels}" in solo_site.qctl("metrics", "--foreign").out


def test_a_backlog_with_no_stored_age_is_named_as_not_counted(solo_site):
    celery = Celery(solo_site)
    celery.add_pending("a")
    celery.hold("busy")
    assert "not counted: celery mail not-stored" in solo_site.qctl("check", "--foreign").out


def test_an_old_backlog_is_ok_only_while_a_worker_serves_it(solo_site, queue_class, monkeypatch):
    queue = queue_class(solo_site)
    then = time.time() - 600
    with monkeypatch.context() as earlier:
        earlier.setattr(time, "time", lambda: then)
        earlier.setattr(time, "time_ns", lambda: round(then * 10**9))
        queue.add_pending("a")
    result = solo_site.client.check(foreign=True)
    level = "unknown" if queue_class is Celery else "critical"  # Celery stores no age
    assert (result.status, result.findings[0].topic) == (level, "unserved")
    queue.hold("busy")
    assert solo_site.client.check(foreign=True, max_age="off").status == "ok"
    assert "unserved" not in [each.topic for each in solo_site.client.check(foreign=True).findings]


def test_a_backlog_of_unknown_age_is_served_if_its_next_job_changes(solo_site, monkeypatch):
    async def take_one_and_add_two(*_):
        solo_site.ask("RPOP", "mail")
        celery.add_pending("b", "c")

    celery = Celery(solo_site)
    celery.add_pending("a")
    monkeypatch.setattr(Transport, "sleep", take_one_and_add_two)
    assert solo_site.client.check(foreign=True).status == "ok"


def test_a_killed_celery_workers_tasks_do_not_serve_the_backlog(solo_site):
    celery = Celery(solo_site)
    celery.bind("celery.pidbox", "", queue="celery@w1.celery.pidbox")
    celery.hold("taken")
    celery.add_pending("a")
    assert solo_site.client.check(foreign=True).status == "unknown"
    with servers.client(solo_site.ports[0]) as node, node.pubsub() as worker:
        worker.psubscribe("/0.celery.pidbox")
        worker.get_message(timeout=10)
        assert solo_site.client.check(foreign=True).status == "ok"


@pytest.mark.parametrize(
    ("queue_class", "key", "score_per_second"),
    [(BullMQ, "bull:mail:delayed", 4096_000), (Laravel, "laravel_database_queues:mail:delayed", 1)],
)
def test_a_due_job_that_waits_for_a_busy_worker_is_not_overdue(
    solo_site, queue_class, key, score_per_second
):
    queue = queue_class(solo_site)
    queue.hold("busy")
    solo_site.ask("ZADD", key, round(time.time() - 600) * score_per_second, "a")
    assert solo_site.client.check(foreign=True).status == "ok"
    assert solo_site.client.check(foreign=True, max_age=300).findings[0].topic == "old-backlog"


def test_the_backlog_of_another_namespace_has_an_age(solo_site):
    solo_site.ask("HSET", "qctl:meta:{a.queue.mail}", "version", 1)
    solo_site.ask("LPUSH", "a.queue.mail", envelope("a", 1, round(time.time()) - 900))
    assert 900 <= solo_site.rows("oldest_pending_seconds")[0][0] + 1 < 1000
    with_ready_at = (
        f'{{"pid":"a","payload":1,"timestamp":1,"ready_at":{time.time():.0f},"attempts":1}}'
    )
    solo_site.ask("LSET", "a.queue.mail", 0, with_ready_at)
    assert solo_site.rows("oldest_pending_seconds")[0][0] < 100


def foreign_samples(text):
    """Return the value of each qctl_foreign_* metric by name, system and state, except ages."""
    found = (s for family in text_string_to_metric_families(text) for s in family.samples)
    return {
        (
            s.name.removeprefix("qctl_foreign_"),
            s.labels.get("system"),
            s.labels.get("state"),
        ): s.value
        for s in found
        if s.name.startswith("qctl_foreign_") and "oldest" not in s.name
    }


def test_metrics_have_no_series_for_what_is_not_stored(site):
    site.client.queue("own").publish("x")
    Celery(site).add_stuck("a")
    BullMQ(site).declare("bullmq:9.0.0")
    jobs = {"pending": 0, "delayed": 0, "held": 1, "stuck": 1, "doubtful": 0}
    expected = {("jobs", "celery", state): count for state, count in jobs.items()}
    expected |= {("up", None, None): 1, ("readable", "celery", None): 1}
    expected["readable", "bullmq", None] = 0
    assert foreign_samples(site.qctl("metrics", "--foreign").out) == expected
    assert foreign_samples(site.client.metrics()) == {}
    with urlopen(f"http://{HOST}:{site.client.serve_metrics(0, foreign=True)}") as scrape:
        assert foreign_samples(scrape.read().decode()) == expected


def test_the_alert_rules_use_metrics_that_exist(solo_site):
    solo_site.client.queue("jobs").publish("x")
    solo_site.ask("LPUSH", "qctl.processing.jobs", "pid")
    Celery(solo_site).add_stuck("a")
    RQ(solo_site).add_pending("a")
    used = set(re.findall(r"qctl_\w+", (ROOT / "examples" / "alerts.yml").read_text()))
    families = text_string_to_metric_families(solo_site.qctl("metrics", "--foreign").out)
    assert used and used <= {sample.name for family in families for sample in family.samples}


def test_top_shows_and_rescues_foreign_queues(solo_site, queue_class):
    async def steps(top):
        await top.see("2 queues, 1 with a problem", f"! {title}", f"qctl rescue {title}")
        await top.press("enter", "1 stuck job", "mail.send")
        await top.press("R", f"Requeue the stuck jobs of {title}?", "That is 1 job")
        await top.press("y", "1 requeued")

    solo_site.client.queue("own").publish("x")
    queue, title = queue_class(solo_site), f"{queue_class.system} mail"
    queue.add_stuck("lost")
    drive(solo_site.client, steps, write=True, first=AllQueuesPage(solo_site.client, None, None))
    assert queue.queued() == ["lost"]


def test_every_system_has_metrics(solo_site, queue_class):
    queue_class(solo_site).add_stuck("a")
    assert (
        foreign_samples(solo_site.client.metrics(foreign=True))["jobs", queue_class.system, "stuck"]
        == 1
    )


def test_systems_and_their_queues_are_completed(solo_site):
    def completed(*words):
        return qctl("--complete", *words, env={"QCTL_URL": solo_site.url}).out.split()

    RQ(solo_site, "reports")
    Celery(solo_site)
    assert completed("rescue", "b") == ["bullmq", "bull"]
    assert completed("survey", "--system", "r") == ["rq", "resque"]
    assert completed("rescue", "rq", "") == ["reports"]
    assert completed("survey", "") == ["mail", "reports"]


def test_the_markers_of_a_utopia_rescue_cause_no_namespace_hint(solo_site):
    solo_site.ask("ZADD", "qctl:utopia-moved:{utopia-queue.queue.mail}", 1, "a")
    assert "--namespace" not in solo_site.qctl("inspect", "mail", code=3).err


@pytest.mark.parametrize("queue_class", [RQ, BullMQ])
def test_new_jobs_at_the_front_do_not_hide_an_old_backlog(solo_site, queue_class):
    queue = queue_class(solo_site)
    if queue_class is RQ:
        solo_site.send(queue.job("old", "queued", 1000), queue.job("new", "queued", time.time()))
        solo_site.ask("RPUSH", queue.pending_key, "new", "old")
    else:
        solo_site.send(queue.job("old"), queue.job("new", timestamp=round(1000 * time.time())))
        solo_site.ask("LPUSH", queue.pending_key, "new", "old")
    assert solo_site.client.check(foreign=True).status == "critical"
