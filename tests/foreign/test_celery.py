"""What a survey and a rescue do that is specific to Celery."""

import json
import pickle
import time
from datetime import UTC, datetime

import pytest

from tests.support.systems import Celery


@pytest.fixture
def celery(solo_site):
    """An empty Celery queue named mail."""
    return Celery(solo_site)


def iso_time(seconds_from_now, zone=UTC):
    return (
        datetime.fromtimestamp(time.time() + seconds_from_now, UTC).replace(tzinfo=zone).isoformat()
    )


def test_a_rescue_changes_a_message_only_by_adding_the_redelivered_flags(celery):
    message = (
        r'{"body": "%s",  "headers": {"task":"t", "id": "a", "big": 12345678901234567890123, '
        r'"x": [1.10, 1e400, "\/\u00e9é", {}, []]%s}, '
        r'"properties": {"delivery_info": {"routing_key": "mail"%s}, "priority": 0}}'
    )
    celery.add_stuck("a")
    celery.site.ask("HSET", "unacked", "tag-a", f'[{message % ("gASV", "", "")}, "", "mail"]')
    celery.rescue()
    mark = ',"redelivered":true'
    assert celery.site.ask("LPOP", "mail").decode() == message % ("gASV", mark, mark)
    assert celery.site.ask("EXISTS", "unacked", "unacked_index") == 0


def test_a_pickled_body_is_listed_as_bytes(celery):
    celery.add_stuck("a", body=pickle.dumps(["x"]))
    (job,) = celery.site.client.stuck(payloads=True)
    assert (job.encoding, job.payload) == ("base64", pickle.dumps(["x"]))


def test_a_scheduled_task_is_never_stuck_and_a_due_one_ages_from_its_eta(celery):
    celery.add_stuck("future", eta=iso_time(60))
    celery.add_stuck("zoneless", eta=iso_time(-3600, None))
    celery.add_stuck("just due", eta=iso_time(-60))
    celery.add_stuck("long due", eta=iso_time(-5000))
    assert celery.site.rows("delayed", "held", "stuck") == [(2, 2, 1)]
    assert celery.rescue().ids == ["long due"]
    result = celery.rescue(older_than=0, ids=["future", "zoneless", "just due"])
    assert (result.ids, result.scheduled) == (["just due"], 2)


def test_each_task_goes_to_the_list_of_its_priority(celery):
    for priority in (0, 2, 3, 8, 9, 200):
        celery.add_stuck(f"p{priority}", priority=priority)
    celery.rescue()
    lists = [celery.queued(step and f"\x06\x16{step}") for step in ("", 3, 6, 9)]
    assert lists == [["p0", "p2"], ["p3"], ["p8"], ["p9", "p200"]]
    assert celery.site.rows("pending") == [(6,)]


def test_with_a_custom_separator_tasks_go_only_to_priority_lists_in_use(celery):
    celery.site.ask("DEL", "_kombu.binding.mail")
    celery.bind("mail", "mail", separator=":")
    celery.add_pending("next", step=":4")
    celery.add_stuck("p3", priority=3)
    celery.add_stuck("p5", priority=5)
    celery.rescue()
    assert (celery.queued(), celery.queued(":4")) == (["p3"], ["p5", "next"])


def test_the_bindings_determine_the_queue_of_a_task(celery):
    celery.bind("tasks", "eu.#", r"^eu\..*?$")
    celery.bind("tasks", "*.urgent", r"^.*?[^\.]\.urgent$", "fast")
    celery.bind("celeryev", "#", "^.*?$", "celeryev.1234")
    celery.bind("reply.celery.pidbox", "x", "", "x.reply.celery.pidbox")
    for key in ("eu.a.b", "us.urgent", "eu.urgent", "nowhere"):
        celery.add_stuck(key, route=("tasks", key))
    assert celery.site.rows("queue", "stuck") == [("fast", 2), ("mail", 2), ("nowhere", 1)]
    result = celery.run("--yes")
    assert (result.record["ids"], result.record["skipped"]) == (["eu.a.b"], 1)
    assert "several queues" in result.err
    assert celery.site.client.rescue("celery", "nowhere").skipped == 1


def test_a_task_that_cannot_be_judged_is_doubtful_and_not_rescued(celery):
    celery.add_stuck("bad eta", eta="soon")
    celery.add_stuck("protocol 1", task=None)
    celery.add_stuck("no time")
    celery.site.ask("ZREM", "unacked_index", "tag-no time")
    assert celery.site.rows("stuck", "doubtful") == [(0, 3)]
    assert celery.site.qctl("check", "--foreign", code=3).out.count("1 may be stuck") == 3
    assert (celery.rescue().skipped, celery.queued()) == (3, [])
    assert celery.rescue(older_than=0).ids == ["no time"]


def test_a_queue_is_found_with_its_bindings_evicted(celery):
    celery.add_stuck("a")
    celery.site.ask("LPUSH", "celery", json.dumps(celery.message("b")))
    celery.site.ask("DEL", "_kombu.binding.mail")
    assert celery.site.rows("queue", "pending", "stuck") == [("celery", 1, 0), ("mail", 0, 1)]


def test_rescue_failed_is_refused_because_celery_keeps_no_failed_tasks(celery):
    assert "no failed tasks" in celery.run("--failed", "--yes", code=2).err


def test_with_several_separators_all_lists_are_counted_but_tasks_go_to_the_main_list(celery):
    for separator in (":", "_"):
        celery.bind("mail", "mail", separator=separator)
        celery.add_pending("next", step=f"{separator}3")
    celery.add_stuck("a", priority=3)
    assert celery.site.rows("queue", "pending") == [("mail", 2)]
    assert (celery.rescue().ids, celery.queued()) == (["a"], ["a"])


def test_the_risk_mentions_priority_steps_only_if_a_tasks_list_depends_on_them(celery):
    celery.add_stuck("a", priority=2)
    assert "priority_steps" not in celery.rescue(dry_run=True).risk
    celery.add_stuck("b", priority=5)
    assert "priority_steps" in celery.rescue(dry_run=True).risk
