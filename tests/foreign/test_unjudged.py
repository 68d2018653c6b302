"""What qctl says about queues and lists that it cannot judge."""

import json

import pytest

from qctl.foreign import scan
from tests.support.systems import Laravel, Sidekiq

RESQUE_JOB = json.dumps({"class": "Mail", "args": []})
BACKLOGS = {
    "arq": ("ZADD", "arq:queue", 1, "a", 2, "b"),
    "huey": ("LPUSH", "huey.redis.shop", b"\x80\x05a", b"\x80\x05b"),
    "huey with priorities": ("ZADD", "huey.redis.shop", 0, b"\x80\x05a", 0, b"\x80\x05b"),
    "resque": ("RPUSH", "resque:queue:mail", RESQUE_JOB, RESQUE_JOB),
}


@pytest.mark.parametrize("name", BACKLOGS)
def test_a_system_is_named_with_its_backlog_and_gives_no_all_clear(site, name):
    system = name.split()[0]
    site.send(BACKLOGS[name])
    record = site.qctl("survey", "--json").record
    assert (record["system"], record["pending"], record["stuck"]) == (system, 2, None)
    assert (
        "not judged" in site.qctl("survey").out
        and "not judged" in site.qctl("survey", "--stuck").err
    )
    assert "(2 pending)" in site.qctl("check", "--foreign", code=3).out
    assert "only counts" in site.qctl("rescue", system, record["queue"], "-y", code=1).err
    Sidekiq(site)
    assert f"1 queue within bounds; not counted: {system}" in site.qctl("check", "--foreign").out


def test_an_idle_queue_is_found_by_its_other_keys(solo_site):
    solo_site.send(
        ("SET", "reports:health-check", "Dec-31 10:00:00 j_complete=0 j_failed=0"),
        ("SET", "web:health-check", "ok"),
        ("HSET", "huey.results.shop", "a", "b"),
        ("SADD", "resque:queues", "mail"),
    )
    rows = solo_site.rows("system", "queue", "pending")
    assert rows == [("arq", "reports", 0), ("huey", "shop", 0), ("resque", "mail", 0)]


def test_a_survey_mentions_large_unknown_lists_and_ends_with_what_it_looked_for(site, queue_class):
    queue_class(site).add_pending(*map(str, range(1000)))
    site.send(("RPUSH", "work:todo", *range(1500)), ("RPUSH", "small", *range(999)))
    *_, lists, last = site.qctl("survey").err.splitlines()
    assert lists.endswith("knows: work:todo (1,500 entries)")
    assert all(each.system_name in last for each in scan.SYSTEMS)


def test_a_survey_says_when_it_has_not_measured_every_list(solo_site, monkeypatch):
    monkeypatch.setattr(scan, "_MAX_MEASURED_LISTS", 2)
    Laravel(solo_site)
    solo_site.send(*(("RPUSH", f"feed:{n}", 1) for n in range(3)))
    assert "only 2 lists" in solo_site.client.survey().notes[0]
