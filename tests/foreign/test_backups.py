"""The backup of a rescue, and how `import` restores it."""

import base64
import json

import pytest

import qctl
from tests.support import processes
from tests.support.rig import claim_until_expired, envelope
from tests.support.systems import RQ, Bull, BullMQ, Celery, Dramatiq, Laravel, Sidekiq, Stream


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved"


def restore(site, path, *flags, name="mail", **options):
    return site.qctl("--json", "import", name, "-f", path, *flags, **options)


@pytest.mark.parametrize("queue_class", [Celery, RQ, BullMQ])
def test_a_backup_has_each_job_as_it_was_stored(solo_site, queue_class, tmp_path):
    def decoded(field, name):
        return field[name].encode() if name in field else base64.b64decode(field[f"{name}_base64"])

    queue, path = queue_class(solo_site), tmp_path / "saved"
    queue.add_stuck("a")
    flat = solo_site.ask(
        "HGETALL", {Celery: "unacked", RQ: "rq:job:a", BullMQ: "bull:mail:a"}[queue_class]
    )
    path.write_text("mine")
    queue.run("--yes", "--backup", path, code=2)
    assert (path.read_text(), queue.queued()) == ("mine", [])
    path.unlink()
    queue.run("--yes", "--backup", path)
    head, job = map(json.loads, path.read_text().splitlines())
    assert (head["type"], head["system"], job["id"]) == ("qctl-rescue", queue_class.system, "a")
    assert [decoded(field, n) for field in job["stored"] for n in ("name", "value")] == flat


def test_a_backup_restores_lost_jobs_once(site, queue_class, path):
    queue, ids = queue_class(site), [f"j{n}" for n in range(120)]
    queue.add_stuck(*ids)
    queue.rescue(backup=path)
    site.on_each("FLUSHALL")
    result = restore(site, path)
    assert (result.record["imported"], result.record["rescued_from"]) == (120, queue.system)
    assert "even if they have already run" in result.err
    assert sorted(queue.queued()) == sorted(ids)
    if queue_class is Celery:  # only its binding shows that a list is Celery's
        queue.declare()
    assert site.rows("system", "pending", "held", match="mail") == [(queue.system, 120, 0)]

    site.ask("DEL", queue.pending_key)  # workers have taken the jobs
    assert (restore(site, path).record["already"], queue.queued()) == (120, [])


def test_a_job_that_its_system_still_has_is_not_restored(solo_site, queue_class, path):
    queue = queue_class(solo_site)
    queue.add_stuck("a", "b")
    queue.rescue(backup=path)
    solo_site.ask("DEL", queue.pending_key)
    queue.add_pending("a")
    queue.hold("b")
    for flags in ([], ["--again"]):
        record = restore(solo_site, path, *flags).record
        assert (record["imported"], record["live"], queue.queued()) == (0, 2, ["a"])


@pytest.mark.parametrize("queue_class", [Sidekiq, Laravel])
def test_a_restored_job_has_the_bytes_of_the_rescued_job(solo_site, queue_class, path):
    queue = queue_class(solo_site)
    queue.add_stuck("a")
    queue.rescue(backup=path)
    rescued = queue.stored()
    for flags in ([], ["--again"]):
        solo_site.ask("DEL", queue.pending_key)
        restore(solo_site, path, *flags)
        assert queue.stored() == rescued


@pytest.mark.parametrize("queue_class", [BullMQ, Bull])
def test_a_reused_id_is_a_conflict_and_new_jobs_get_later_ids(solo_site, queue_class, path):
    queue = queue_class(solo_site)
    queue.add_stuck("1", "7")
    queue.rescue(backup=path)
    solo_site.on_each("FLUSHALL")
    queue.declare()
    solo_site.send(queue.job("1", timestamp=2, data="new"), ("SET", queue.key("id"), 1))
    assert restore(solo_site, path, code=4).record["conflict_ids"] == ["1"]
    assert (queue.queued(), solo_site.ask("GET", queue.key("id"))) == (["7"], b"7")
    assert solo_site.ask("HGET", queue.key("1"), "data") == b"new"


def test_a_delayed_message_of_dramatiq_is_restored_as_delayed(solo_site, path):
    queue = Dramatiq(solo_site)
    queue.add_stuck("a", part=".DQ", eta=9e12)
    queue.rescue(backup=path)
    solo_site.on_each("FLUSHALL")
    restore(solo_site, path)
    assert (queue.queued(), queue.queued(".DQ")) == ([], ["a"])


def test_a_trimmed_entry_is_added_again_unless_another_group_would_get_it_too(site, path):
    stream = Stream(site)
    stream.add_stuck(1, 2)
    stream.hold(3, consumer="w2")
    stream.rescue(to="w2", backup=path)
    site.ask("XDEL", "mail", "1-0")
    stream.declare("audit")
    assert "other consumer groups" in restore(site, path, code=1).err
    stream.command("XGROUP", "DESTROY", ..., "audit")
    record = restore(site, path).record
    assert (record["imported"], record["live"]) == (1, 1)
    assert [fields[1] for _, fields in site.ask("XRANGE", "mail", "-", "+")] == [b"2", b"3", b"1"]


def test_qctls_own_messages_go_back_to_their_namespace(site, path):
    with qctl.connect(site.url, namespace="team") as client:
        own = client.queue("mail")
        own.publish_many([("a", "x"), ("b", "y")])
        claim_until_expired(own, count=2)
        site.client.rescue("qctl", "mail", backup=path)
        own.purge("pending", ids=["a"])
        record = restore(site, path).record
        assert (record["imported"], record["live"]) == (1, 1)
        assert restore(site, path).record["imported"] == 0
        assert sorted((claim.id, claim.payload) for claim in own.claim(count=5)) == [
            ("a", b"x"),
            ("b", b"y"),
        ]


def test_a_job_of_utopia_goes_back_to_pending(solo_site, path):
    pid = "6b2dcd35189208.00000001"
    solo_site.send(
        ("SET", f"app.jobs.mail.{pid}", envelope(pid)), ("LPUSH", "app.processing.mail", pid)
    )
    solo_site.client.rescue("utopia", "mail", older_than=0, backup=path)
    assert restore(solo_site, path).record["live"] == 1
    solo_site.on_each("FLUSHALL")
    assert restore(solo_site, path).record["imported"] == 1
    assert [
        json.loads(body)["pid"] for body in solo_site.ask("LRANGE", "app.queue.mail", 0, -1)
    ] == [pid]


def test_a_backup_is_restored_up_to_its_damage_and_only_under_its_own_name(solo_site, path):
    queue = RQ(solo_site)
    queue.add_stuck("gone", "a", "b")
    solo_site.ask("DEL", "rq:job:gone")
    queue.rescue(backup=path)
    whole = path.read_bytes()
    solo_site.on_each("FLUSHALL")
    assert "rescue of rq mail" in restore(solo_site, path, name="other", code=2).err
    path.write_bytes(whole[:-20])
    result = restore(solo_site, path, code=2)
    assert ("line 4" in result.err, result.record["missing"], queue.queued()) == (True, 1, ["a"])
    path.write_bytes(b"\xef\xbb\xbf" + whole.replace(b"\n", b"\r\n"))
    assert (restore(solo_site, path).record["already"], queue.queued()) == (1, ["a", "b"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "Upgrade"),
        ({"system": "sqs"}, "not a system"),
        ({"prefix": 1}, "line 1"),
        ({"system": "celery"}, "line 2"),
    ],
)
def test_a_backup_that_qctl_cannot_use_changes_nothing(solo_site, path, change, message):
    queue = RQ(solo_site)
    queue.add_stuck("a")
    queue.rescue(backup=path)
    header, job = path.read_text().splitlines()
    text = f"{json.dumps(json.loads(header) | change)}\n{job}\n"
    before = solo_site.dump()
    result = processes.qctl("-u", solo_site.url, "import", "mail", stdin=text, code=2)
    assert (message in result.err, solo_site.dump()) == (True, before)


def test_a_restored_parent_waits_for_its_restored_child(solo_site, path):
    bull = BullMQ(solo_site)
    bull.fail("parent")
    bull.fail("child", parentKey=bull.key("parent"))
    solo_site.ask("ZADD", bull.key("parent:unsuccessful"), 1, bull.key("child"))
    bull.rescue(failed=True, backup=path)
    solo_site.on_each("FLUSHALL")
    restore(solo_site, path)
    waiting = solo_site.ask("ZRANGE", bull.key("waiting-children"), 0, -1)
    assert (bull.queued(), waiting) == (["child"], [b"parent"])


@pytest.mark.parametrize("queue_class", [BullMQ, Bull])
def test_a_second_import_finishes_an_interrupted_import(solo_site, queue_class, path):
    queue = queue_class(solo_site)
    queue.add_stuck("a")
    queue.rescue(backup=path)
    solo_site.on_each("FLUSHALL")
    solo_site.ask("SET", queue.key("stalled"), "of the wrong type")
    restore(solo_site, path, code=1)
    solo_site.ask("DEL", queue.key("stalled"))
    restore(solo_site, path)
    assert (queue.queued(), solo_site.rows("failed")) == (["a"], [(0,)])


def test_a_lost_stream_gets_its_group_back(site, path):
    stream = Stream(site)
    stream.add_stuck(1)
    stream.hold(2, consumer="w2")
    stream.rescue(to="w2", backup=path)
    site.on_each("FLUSHALL")
    restore(site, path)
    stream.command("XREADGROUP", "GROUP", "billing", "w3", "STREAMS", ..., ">")
    assert list(stream.holders().values()) == ["w3"]
