"""check, metrics, top and completion, with the queues of other systems."""

from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

from qctl.cli.top.foreign import AllQueues
from qctl.testing.sandbox import HOST
from tests.support.processes import qctl
from tests.support.systems import RQ, BullMQ, Celery
from tests.support.top import drive


def test_check_covers_them_only_when_asked(site, kind):
    site.client.queue("own").publish("x")
    queue = kind(site)
    queue.strand("a")
    site.qctl("check")
    said = site.qctl("check", "--foreign", code=2).out
    assert f"CRITICAL - {kind.system} mail" in said and "stuck 1 > 0" in said
    site.qctl("check", "--foreign", "--max-expired", "0,5", code=1)
    site.qctl("check", "--foreign", "own")
    queue.rescue()
    site.qctl("check", "--foreign", "mail")
    assert site.client.check(foreign=True, max_pending=0).problems[-1].endswith("pending 1 > 0")


def test_what_a_system_does_not_store_passes_no_threshold(single):
    Celery(single).strand("a")
    assert single.client.check(foreign=True, older_than=10**4).status == "ok"
    assert (
        "celery mail workers is unknown"
        in single.qctl("check", "--foreign", "--min-workers", 1, code=3).out
    )
    assert "needs --foreign" in single.qctl("check", "--older-than", "1h", code=3).out


def samples(text):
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
    Celery(site).strand("a")
    BullMQ(site).declare("bullmq:9.0.0")
    jobs = {"pending": 0, "delayed": 0, "held": 1, "stuck": 1, "doubtful": 0}
    wanted = {("jobs", "celery", state): count for state, count in jobs.items()}
    wanted |= {("up", None, None): 1, ("readable", "celery", None): 1}
    wanted["readable", "bullmq", None] = 0
    assert samples(site.qctl("metrics", "--foreign").out) == wanted
    assert samples(site.client.metrics()) == {}
    with urlopen(f"http://{HOST}:{site.client.serve_metrics(0, foreign=True)}") as scrape:
        assert samples(scrape.read().decode()) == wanted


def test_top_shows_and_rescues_them(single):
    async def steps(top):
        await top.see("2 queues, 1 with a problem", "! rq mail", "qctl rescue rq mail")
        await top.press("enter", "1 stuck job", "mail.send")
        await top.press("escape R", "Requeue the stuck jobs of rq mail?", "no fence")
        await top.press("y", "1 requeued")

    single.client.queue("own").publish("x")
    queue = RQ(single)
    queue.strand("lost")
    drive(single.client, steps, write=True, first=AllQueues(single.client, None, None))
    assert queue.queued() == ["lost"]


def test_systems_and_their_queues_are_completed(single):
    def completed(*words):
        return qctl("--complete", *words, env={"QCTL_URL": single.url}).out.split()

    RQ(single, "reports")
    Celery(single)
    assert completed("rescue", "b") == ["bullmq"]
    assert completed("survey", "--system", "r") == ["rq"]
    assert completed("rescue", "rq", "") == ["reports"]
    assert completed("survey", "") == ["mail", "reports"]
