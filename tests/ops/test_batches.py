"""Batches: their counts, and their single completion."""

import io
import json

import pytest

import qctl
from qctl.connection import blocking
from qctl.storage import batches, outbox
from tests.support.script_failures import fail_after_script


def publish(rig, ids, batch="may", then="report", **options):
    messages = [(str(id), {"n": str(id)}) for id in ids]
    return rig.queue.publish_many(messages, batch=batch, then=then, **options)


def leave_open(rig, ids, **options):
    with pytest.raises(qctl.InvalidInput, match="stays open"):
        rig.queue.publish_many(
            [*((id, {"n": id}) for id in ids), "bad"], batch="may", then="report", **options
        )


def counts(rig, name="may"):
    batch = rig.queue.batch(name)
    return batch.state, {n: count for n in batches.COUNTS if (count := getattr(batch, n))}


def completions(rig):
    """The payloads of the completions that have arrived."""
    return [each.json() for each in rig.client.queue("report").messages(payloads=True)]


def topics(rig):
    (overview,) = rig.client.inspect(rig.name)
    return [(f.level, f.topic) for f in overview.queue_findings if "batch" in f.topic]


def test_the_last_ack_sends_one_completion_and_other_messages_do_not_count(rig):
    publish(rig, "abc")
    rig.fill("xy")
    publish(rig, "z", batch="june", then=None)
    a, b, c = rig.connect().claim(lease=60, count=3)  # a new client does not know of the batch
    rig.connect().ack(a, b)
    assert (counts(rig), completions(rig)) == (("closed", {"done": 2, "remaining": 1}), [])
    assert topics(rig) == [("note", "batch")] * 2
    rig.queue.ack(c)
    rig.queue.ack(c)
    zeros = dict.fromkeys(("cancelled", "purged", "moved", "gone"), 0)
    assert completions(rig) == [{"queue": "jobs", "batch": "may", "total": 3, "done": 3, **zeros}]
    batch = rig.queue.wait_batch("may", timeout=0)
    assert (batch.ok, rig.sibling("report").ids()) == (True, [batch.completion_id])
    assert [each.name for each in rig.queue.batches()] == ["may", "june"]


def test_an_empty_batch_completes_at_once(rig):
    publish(rig, [])
    assert [each["total"] for each in completions(rig)] == [0]


def test_a_batch_cannot_complete_while_it_is_being_published(rig):
    def messages():
        for n in range(2500):
            if n in (1500, 2400):
                assert rig.consume() and counts(rig)[0] == "open"
            yield str(n), "x"

    rig.queue.publish_many(messages(), batch="may", then="report")
    assert (counts(rig), completions(rig)) == (("closed", {"done": 2000, "remaining": 500}), [])


@pytest.mark.parametrize(("script", "runs"), [("batch", 1), ("publish", 1), ("publish", 3)])
def test_a_killed_publish_is_finished_by_a_repeat_that_counts_nothing_twice(
    solo, monkeypatch, script, runs
):
    solo.queue.config(id_retention=1)
    fail_after_script(monkeypatch, lambda: publish(solo, range(2500)), script, runs)
    ran = len(solo.consume())
    solo.age_ids()
    solo.queue.drain()
    assert (counts(solo)[0], completions(solo)) == ("open", [])
    publish(solo, range(2500))
    assert ran + len(solo.consume()) == 2500
    assert [(each["total"], each["done"]) for each in completions(solo)] == [(2500, 2500)]


def test_a_repeat_never_completes_again_even_after_the_record_has_expired(rig):
    publish(rig, "ab")
    rig.consume()
    assert {result.status for result in publish(rig, "ab")} == {"existing"}
    rig.queue.drain()
    assert counts(rig) == ("complete", {"done": 2})
    rig.redis.zadd(rig.keys["completions"], {"1": rig.now() - 7 * 86400_000 - 1})
    rig.queue.drain()
    assert (rig.queue.batches(), rig.redis.exists(rig.keys["batches"])) == ([], 0)
    with pytest.raises(qctl.Conflict, match="completed over 7 days ago"):
        publish(rig, "ab")
    assert len(completions(rig)) == 1
    rig.queue.config(id_retention=1)
    rig.age_ids()
    publish(rig, "ab")
    rig.consume()
    assert len(completions(rig)) == 2


def test_a_closed_batch_takes_no_new_message_and_no_other_next_queue(rig):
    publish(rig, "ab")
    with pytest.raises(qctl.Conflict, match="the new id c cannot join"):
        publish(rig, "abc")
    with pytest.raises(qctl.Conflict, match="has --then report"):
        publish(rig, "ab", then="other")
    assert (rig.ids(), counts(rig)) == (["a", "b"], ("closed", {"remaining": 2}))


def test_an_id_from_outside_is_left_out_if_it_is_done_and_is_a_conflict_until_then(rig):
    claims = rig.claimed("a")
    with pytest.raises(qctl.Conflict, match="stays open") as caught:
        publish(rig, "abb")
    assert [each.status for each in caught.value.partial] == ["conflict", "enqueued", "existing"]
    rig.queue.ack(*claims)
    file = io.BytesIO(b'{"n":"a"}\n{"n":"b"}\n')
    result = rig.queue.publish_lines(file, id_field="n", batch="may")
    assert (result.existing, result.outside, result.batch.total) == (2, 1, 1)
    assert (result.batch.state, result.batch.then) == ("closed", "report")


def test_an_id_from_outside_that_ended_without_success_is_a_conflict(solo):
    leave_open(solo, "a")
    solo.queue.purge("all", batch="may")
    with pytest.raises(qctl.Conflict):
        publish(solo, "a")
    assert (counts(solo), completions(solo)) == (("open", {}), [])


def test_an_ack_that_hands_on_to_another_queue_sends_the_completion_too(rig):
    publish(rig, "a")
    rig.connect().ack(*rig.queue.claim(), then="next", payload="x")
    assert len(completions(rig)) == 1


def test_an_ack_does_not_override_a_cancel_that_a_completion_has_reported(solo):
    publish(solo, "a")
    claims = solo.queue.claim(lease=60)
    solo.queue.cancel("a")
    with pytest.raises(qctl.ClaimLost):
        solo.queue.ack(*claims)
    assert (solo.queue.status("a").state, counts(solo)[1]) == ("cancelled", {"cancelled": 1})


def test_a_claim_cannot_be_handed_on_to_its_own_queue_under_its_own_id(solo):
    publish(solo, "a")
    with pytest.raises(qctl.InvalidInput):
        solo.queue.ack(*solo.queue.claim(lease=60), then="jobs", payload={"n": "a"}, id="a")
    assert solo.counts() == {"claimed": 1}


@pytest.mark.parametrize(
    ("resolve", "count"),
    [
        (lambda rig: (rig.queue.retry(all=True, batch="may"), rig.consume()), "done"),
        (lambda rig: (rig.queue.publish("new", id="b", replace=True), rig.consume()), "done"),
        (lambda rig: rig.queue.cancel("b"), "cancelled"),
        (lambda rig: rig.queue.purge("failed", batch="may", forget_ids=True), "purged"),
        (lambda rig: rig.queue.move("other", batch="may"), "moved"),
    ],
    ids=["retry", "replace", "cancel", "purge", "move"],
)
def test_a_failure_holds_the_completion_back_until_an_operator_resolves_it(rig, resolve, count):
    rig.failed("x")
    publish(rig, "ab")
    a, b = rig.queue.claim(lease=60, count=2)
    rig.queue.ack(a)
    rig.queue.reject(b)
    with pytest.raises(qctl.NotDone, match="cannot complete by itself") as caught:
        rig.queue.wait_batch("may")
    assert (caught.value.partial.failed, completions(rig)) == (1, [])
    assert topics(rig) == [("warning", "batch-failed")]
    resolve(rig)
    (completion,) = completions(rig)
    assert (completion["total"], completion[count]) == (2, 2 if count == "done" else 1)
    assert (rig.ids(None), topics(rig), rig.queue.batch("may").ok) == (["x"], [], count == "done")


def test_a_moved_message_does_not_join_a_batch_of_its_new_queue(solo):
    other = solo.sibling("other")
    publish(other, "z")
    publish(solo, "a", then=None)
    solo.queue.move("other", state="all")
    other.queue.cancel("a")
    assert counts(other) == ("closed", {"remaining": 1})


def test_a_message_that_is_replaced_during_its_claim_counts_once_after_its_last_run(solo):
    publish(solo, "a")
    claims = solo.queue.claim(lease=60)
    solo.queue.publish("new", id="a", replace=True)
    solo.queue.ack(*claims)
    assert counts(solo) == ("closed", {"remaining": 1})
    solo.consume()
    assert counts(solo) == ("complete", {"done": 1})


def test_a_message_that_another_client_took_is_gone_and_not_done(solo):
    solo.external_pushes = None
    publish(solo, "a")
    solo.redis.rpop(solo.keys["pending"])
    with pytest.raises(qctl.NotDone, match="not in the queue"):
        solo.queue.wait_batch("may")
    solo.connect().publish("notices the loss")
    solo.queue.drain()
    assert [(each["done"], each["gone"]) for each in completions(solo)] == [(0, 1)]


def test_a_wait_ends_if_the_rest_is_behind_a_blocked_ordering_key(rig):
    rig.fill("x", key="k")
    publish(rig, "ab", key="k")
    claims = rig.queue.claim(lease=60)
    rig.fill("y")
    with pytest.raises(qctl.TimedOut):
        rig.queue.wait_batch("may", timeout=0)
    rig.queue.reject(*claims)
    with pytest.raises(qctl.NotDone, match="blocked ordering keys"):
        rig.queue.wait_batch("may")


def test_a_job_adds_messages_to_its_batch_with_its_ack(rig):
    publish(rig, ["r"])
    seen, attempts = [], iter([False, True])

    def crawl(job):
        seen.append(job.id)
        if len(job.id) < 3:
            for letter in "ab":
                job.then(job.queue, "x", id=job.id + letter)
            job.then("pages", "x")
        else:
            job.then(job.queue, {"n": "r"}, id="r")  # exists already
        assert job.id != "r" or next(attempts)  # a failed attempt adds nothing

    rig.queue.config(backoff=(0, 0))
    assert qctl.Worker(rig.queue, crawl, concurrency=3, until_empty=True).run().acked == 7
    assert [(each["total"], each["done"]) for each in completions(rig)] == [(7, 7)]
    assert (len(seen), len(rig.sibling("pages").ids())) == (8, 3)


def test_an_added_message_needs_no_forwarding_and_keeps_its_ordering_key(solo, monkeypatch):
    publish(solo, "a", key="k")
    (claim,) = solo.queue.claim(lease=60)
    fail_after_script(
        monkeypatch, lambda: solo.queue.ack(claim, then="jobs", payload="x", id="b"), "ack"
    )
    assert counts(solo) == ("closed", {"done": 1, "remaining": 1})
    assert [(each.id, each.key) for each in solo.consume()] == [("b", "k")]


@pytest.mark.parametrize("id", ["a", "outside"])
def test_an_added_message_that_is_a_conflict_holds_the_completion_back(solo, id):
    solo.fill(["outside"])
    solo.consume()
    publish(solo, "ab")
    a, b = solo.queue.claim(lease=60, count=2)
    solo.queue.ack(a)
    solo.queue.ack(b, then="jobs", payload="other content", id=id)
    assert (solo.queue.batch("may").quarantined, completions(solo)) == (1, [])
    solo.queue.purge("quarantined", batch="may")
    assert len(completions(solo)) == 1


def test_a_completion_survives_the_death_of_the_process_that_caused_it(rig, monkeypatch):
    async def die(*arguments):
        raise qctl.Unavailable("cut short")

    publish(rig, "a")
    with monkeypatch.context() as patch:
        patch.setattr(outbox, "forward", die)
        rig.consume()
    assert (completions(rig), rig.queue.inspect().moving) == ([], 1)
    rig.queue.drain()
    assert len(completions(rig)) == 1


def test_a_worker_that_ends_after_the_last_job_has_sent_the_completion(rig):
    publish(rig, "ab")
    qctl.Worker(rig.connect(), lambda job: None, max_jobs=2).run()
    assert len(completions(rig)) == 1


def test_the_filter_selects_the_batch_in_every_state(rig):
    publish(rig, "abcd", key=None)
    publish(rig, "ef", batch="june", key="k")
    rig.fill("x")
    a, b, _ = rig.queue.claim(lease=60, count=3)
    rig.queue.reject(a)
    rig.queue.release(b, delay=60)
    assert sorted(each.id for each in rig.queue.messages(batch="may")) == list("abcd")
    assert [each.id for each in rig.queue.messages(batch="june")] == ["e", "f"]
    assert [each.id for each in rig.queue.messages(batch="june", ids=["a", "e"])] == ["e"]
    assert rig.queue.export(io.BytesIO(), batch="june").messages == 2
    assert rig.queue.purge("all", ids=["x", "f"], batch="june").purged == 1
    rig.sibling("other").fill("z")
    assert {queue for queue, _ in rig.client.messages(batch="may")} == {"jobs"}
    for select in (rig.queue.messages, rig.client.messages):
        with pytest.raises(qctl.NotFound, match="batch named mai"):
            list(select(batch="mai"))


def test_an_open_batch_becomes_a_warning_and_a_purge_gives_it_up(solo):
    leave_open(solo, "ab")
    assert topics(solo) == [("note", "batch")]
    record = json.loads(solo.redis.hget(solo.keys["batches"], "#1"))
    record["published_at"] -= 601_000
    solo.redis.hset(solo.keys["batches"], "#1", json.dumps(record))
    assert topics(solo) == [("warning", "batch-open")]
    assert not solo.queue.purge("pending", batch="may", ids=["a"]).deleted_batches
    assert solo.queue.purge("all", batch="may").deleted_batches
    assert (solo.queue.batches(), completions(solo), topics(solo)) == ([], [], [])


@pytest.mark.parametrize("filters", [{}, {"batch": "may"}])
def test_a_publish_fails_if_its_batch_is_purged_meanwhile(solo, filters):
    def messages():
        yield from ((str(n), "x") for n in range(1001))
        solo.queue.purge("all", **filters)

    with pytest.raises(qctl.NotFound, match="deleted during this publish"):
        solo.queue.publish_many(messages(), batch="may", then="report")
    assert (solo.ids(), completions(solo)) == ([], [])


def test_a_publish_does_not_touch_a_later_batch_with_the_same_name_and_number(solo):
    def messages():
        yield from ((str(n), "x") for n in range(1001))
        solo.queue.delete()
        leave_open(solo, "z")

    with pytest.raises(qctl.NotFound, match="deleted during this publish"):
        solo.queue.publish_many(messages(), batch="may", then="report")
    assert counts(solo) == ("open", {"remaining": 1})


def test_a_lost_index_is_critical_and_never_completes_the_batch(solo):
    publish(solo, "ab")
    solo.redis.delete(solo.keys["ids"])
    solo.consume()
    solo.queue.drain()
    assert (topics(solo), completions(solo)) == ([("critical", "lost-batches")], [])
    assert solo.queue.purge("all", batch="may").deleted_batches


def test_the_loss_of_an_unfinished_batchs_record_is_critical_until_it_is_accepted(solo):
    publish(solo, "ab")
    solo.redis.delete(solo.keys["batches"])
    solo.consume()
    solo.queue.drain()
    assert (topics(solo), completions(solo)) == ([("critical", "lost-batches")], [])
    publish(solo, "c", batch="june")
    solo.redis.delete(solo.keys["completions"])  # the finding's fix
    assert topics(solo) == [("unknown", "lost-batches")]
    solo.queue.drain()
    assert topics(solo) == [("note", "batch")]


@pytest.mark.parametrize("part", ["meta", "completions"])
def test_a_batch_completes_after_the_loss_of_another_redis_key(solo, part):
    solo.external_pushes = None
    publish(solo, "ab")
    solo.redis.delete(solo.keys[part])
    queue = solo.connect()
    queue.ack(*queue.claim(lease=60))
    queue.drain()
    assert topics(solo) == [("note", "batch")]
    solo.consume()
    assert [each["done"] for each in completions(solo)] == [2]


def half_done(rig):
    publish(rig, "z", batch="april", then=None)
    rig.consume()
    publish(rig, "abcd")
    a, b, _ = rig.queue.claim(lease=60, count=3)
    rig.queue.ack(a)
    rig.queue.reject(b)


@pytest.mark.parametrize("way", ["export", "delete", "purge"])
def test_batches_travel_in_exports_and_backups(rig, way, tmp_path):
    half_done(rig)
    before, path = rig.queue.batches(), tmp_path / "file"
    if way == "export":
        rig.queue.export(path)
    if way == "purge":
        assert rig.queue.purge("all", backup=path, dry_run=True).deleted_batches == ["may"]
        assert rig.queue.purge("all", backup=path).deleted_batches == ["may"]
    rig.queue.delete(backup=path if way == "delete" else None)
    assert completions(rig) == []
    assert [rig.queue.import_(path).batches for _ in range(2)] == [2, 0]
    assert rig.queue.batches() == before
    rig.queue.retry(all=True, batch="may")
    rig.consume()
    assert [(each["total"], each["done"]) for each in completions(rig)] == [(4, 4)]


def test_an_interrupted_move_of_a_queue_sends_only_the_true_completion(solo, tmp_path, monkeypatch):
    half_done(solo)
    first, second, copy = tmp_path / "1", tmp_path / "2", solo.sibling("copy")
    fail_after_script(monkeypatch, lambda: solo.queue.purge("all", backup=first), "remove")
    solo.queue.purge("all", backup=second)
    for path in (first, second):
        copy.queue.import_(path)
    assert (completions(solo), [each.name for each in solo.queue.batches()]) == ([], ["april"])
    copy.queue.retry(all=True)
    copy.consume()
    assert [(each["total"], each["done"]) for each in completions(solo)] == [(4, 4)]


def test_a_publish_cannot_close_its_batch_while_a_purge_backs_the_batch_up(solo, tmp_path):
    leave_open(solo, "ab")
    store = solo.store
    record = blocking.run(batches.read_record(store, "may"))

    replies = []

    def close(purged, total):
        if purged:
            replies.append(blocking.run(batches.change(store, "close", record)))

    solo.queue.purge("all", backup=tmp_path / "file", on_progress=close)
    assert (replies[:1], solo.queue.batches(), completions(solo)) == ([None], [], [])


def test_an_import_takes_no_id_from_another_unfinished_batch(solo):
    publish(solo, "ab")
    solo.queue.export(file := io.BytesIO())
    other = solo.sibling("other")
    publish(other, "abc", batch="june", then=None)
    other.queue.ack(*other.queue.claim(count=1))
    assert other.queue.import_(io.BytesIO(file.getvalue())).conflict == 2
    assert (counts(other), completions(solo)) == (("open", {}), [])
    assert counts(other, "june") == ("closed", {"done": 1, "remaining": 2})


def test_a_batch_that_completes_in_both_copies_sends_one_completion(solo):
    publish(solo, "ab")
    solo.queue.export(file := io.BytesIO())
    copy = solo.sibling("copy")
    copy.queue.import_(io.BytesIO(file.getvalue()))
    solo.consume()
    copy.queue.purge("all")
    assert (counts(copy), len(completions(solo))) == (("complete", {"purged": 2}), 1)


def test_a_batch_cannot_complete_during_its_import(solo, monkeypatch):
    half_done(solo)
    solo.queue.export(file := io.BytesIO())
    copy = solo.sibling("copy")

    def import_file():
        copy.queue.import_(io.BytesIO(file.getvalue()))

    # The scripts restore the policy and two batches, read the progress, and add the messages.
    fail_after_script(monkeypatch, import_file, "import", runs=5)
    copy.queue.retry(all=True)
    assert (len(copy.consume()), counts(copy)) == (3, ("open", {"done": 3}))
    import_file()
    assert counts(copy) == ("complete", {"done": 4})


def test_an_import_does_not_mix_two_batches_of_one_name(solo):
    publish(solo, "a")
    solo.queue.export(file := io.BytesIO())
    other = solo.sibling("other")
    publish(other, "x")
    with pytest.raises(qctl.Conflict, match="another batch named may"):
        other.queue.import_(io.BytesIO(file.getvalue()))
    assert (other.ids(), counts(other)) == (["x"], ("closed", {"remaining": 1}))


def test_a_batch_that_grows_during_an_export_stays_open_in_the_file(solo):
    publish(solo, "a")
    claims = solo.queue.claim(lease=60)

    def add_a_message(*progress):
        while claims:
            solo.queue.ack(claims.pop(), then="jobs", payload="x", id="b")

    file = io.BytesIO()
    assert solo.queue.export(file, on_progress=add_a_message).grown_batches == 1
    copy = solo.sibling("copy")
    copy.queue.import_(io.BytesIO(file.getvalue()))
    assert counts(copy)[0] == "open"


def test_a_purged_message_rejoins_its_unfinished_batch_from_the_backup(solo, tmp_path):
    half_done(solo)
    solo.queue.purge("failed", backup=tmp_path / "file")
    solo.queue.import_(tmp_path / "file")
    assert counts(solo) == ("closed", {"done": 1, "remaining": 2, "failed": 1})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"batch": None}, "--then needs --batch"),
        ({"batch": ""}, "empty"),
        ({"batch": "x" * 201}, "longer than 200"),
        ({"then": "redis://x"}, "looks like a URL"),
        ({"replace": True}, "does not go with --replace"),
    ],
)
def test_bad_options_store_nothing(solo, options, cause):
    with pytest.raises(qctl.InvalidInput, match=cause):
        publish(solo, "a", **options)
    assert not solo.queue.inspect().exists
