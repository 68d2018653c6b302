import pytest

from qctl import ClaimLost, Conflict, NotDone, NotFound
from qctl.storage.backup import File
from qctl.testing.sandbox import wait_until
from tests.support import servers
from tests.support.rig import envelope

STATES = ["pending", "delayed", "claimed", "failed", "quarantined"]


def one_in_each_state(rig):
    rig.failed(["failed"])
    rig.queue.quarantine(*rig.claimed(["quarantined"]))
    rig.claimed(["claimed"])
    rig.fill(["delayed"], delay=3600)
    rig.fill(["first", "pending", "last"])


def payloads(rig):
    return {m.id: m.payload for m in rig.queue.messages(payloads=True)}


def test_cancel_takes_any_state_and_leaves_no_alarm(rig):
    one_in_each_state(rig)
    rig.expire(*rig.queue.messages("claimed"))
    result = rig.run("cancel", "--id", *STATES, "unknown", code=3)
    assert [(r["id"], r["status"]) for r in result.records] == [(s, "cancelled") for s in STATES]
    assert rig.queue.drain().reclaimed == 0
    assert rig.ids(None) == ["first", "last"]
    rig.qctl("check", "--max-failed", 0, "--max-expired", 0, "--max-quarantined", 0)
    assert rig.run("cancel", "--id", "claimed").record["status"] == "already"
    assert rig.queue.publish({"n": "pending"}, id="pending").status == "existing"


@pytest.mark.parametrize("verb", ["renew", "reject", "reject --retry", "release"])
def test_the_holder_of_a_cancelled_claim_is_told_and_cannot_bring_it_back(rig, verb):
    (claim,) = rig.claimed("a")
    rig.queue.cancel("a")
    name, *flags = verb.split()
    assert rig.run(name, claim.receipt, *flags, code=5).record["status"] == "cancelled"
    assert (rig.counts(), rig.queue.status("a").state) == ({}, "cancelled")


@pytest.mark.parametrize("track", [False, True])
def test_a_job_that_has_finished_wins(rig, track):
    rig.queue.publish("x", id="a", track=track)
    (claim,) = rig.queue.claim(lease=60)
    rig.queue.cancel("a")
    assert rig.queue.ack(claim, result="r") + rig.queue.ack(claim) == ["acked", "already"]
    story = rig.queue.status("a")
    assert (story.state, story.result) == ("done", b"r" if track else None)
    with pytest.raises(NotFound):
        rig.queue.cancel("a")


def test_what_a_wait_was_told_stands_and_the_late_end_is_not_kept_silent(own):
    own.queue.publish("x", id="a", track=True)
    (claim,) = own.queue.claim(lease=60)
    servers.fill_memory(own.redis)
    own.queue.cancel("a")
    for _ in range(2):
        with pytest.raises(NotDone):
            own.queue.wait("a")
        with pytest.raises(ClaimLost):
            own.queue.ack(claim)
    story = own.queue.status("a")
    assert (story.state, "in spite of" in story.events[-1].reason) == ("cancelled", True)


def test_a_cancel_and_a_late_ack_are_not_taken_for_those_of_the_ids_next_message(solo):
    solo.fill("a", track=True)
    (first,) = solo.queue.claim()
    for is_last in (False, True):
        solo.queue.cancel("a")
        if is_last:
            solo.queue.ack(first)
            assert solo.queue.status("a").state == "cancelled"
            solo.fill("b"), solo.queue.cancel("b")
        now = solo.now()
        wait_until(lambda now=now: solo.now() > now, "the next millisecond")
        solo.redis.delete(solo.keys["ids"])
        solo.fill("b" if is_last else "a", track=True)
    solo.consume()
    with pytest.raises(NotFound):
        solo.queue.cancel("b")


def test_a_purge_leaves_a_message_that_was_edited_after_it_was_saved(solo, tmp_path, monkeypatch):
    async def edit(backup):
        monkeypatch.undo()
        solo.queue.edit("a", lambda message: {**message.json(), "more": 1})

    solo.fill("ab", delay=3600)
    monkeypatch.setattr(File, "sync", edit)
    assert solo.queue.purge("delayed", backup=tmp_path / "file").purged == 1
    assert payloads(solo) == {"a": b'{"n":"a","more":1}'}


def test_old_cancels_are_forgotten(solo):
    solo.redis.hset(solo.keys["cancels"], "old", "1\t0\t01\tweb\tx")
    (claim,) = solo.claimed("a")
    solo.queue.cancel("a")
    assert solo.redis.hkeys(solo.keys["cancels"]) == [claim.receipt.encode()]
    assert solo.redis.pttl(solo.keys["cancels"]) > 0


def test_an_edit_changes_the_payload_and_nothing_else(rig):
    one_in_each_state(rig)
    new, before = b' {"big": 12345678901234567890.10}\n', list(rig.queue.messages())
    for id in set(STATES) - {"claimed"}:
        assert rig.run("edit", "--id", id, "-", stdin=new).record["status"] == "edited"
        assert payloads(rig)[id] == new

    def essence(m):
        return m.id, m.state, m.attempt, m.published_at, m.due_at, m.failed_at, m.reason, m.owner

    assert list(map(essence, rig.queue.messages())) == list(map(essence, before))
    assert rig.run("edit", "--id", "pending", new).record["status"] == "unchanged"
    assert rig.queue.publish({"n": "pending"}, id="pending").status == "existing"
    assert "may be running" in rig.run("edit", "--id", "claimed", "x", code=4).err
    rig.run("edit", "--id", "unknown", "x", code=3)
    for wrong in ("{", "# fixed\n{}", "```json\n{}\n```"):
        rig.run("edit", "--id", "pending", wrong, code=2)


def test_an_edit_keeps_attempts_and_other_producers_members_through_each_encoding(solo):
    solo.push('{ "queue": "jobs", "key": 1.50, "payload": [1], "pid": "a", "attempts": 2 }')
    for new in (b"text", b"\xff\x00", b'{"a": 1} '):
        assert solo.queue.edit("a", new)
        assert (payloads(solo), b'"key":1.50' in solo.envelopes()["pending"][0]) == ({"a": new}, 1)
    assert solo.consume()[0].attempt == 3


MEANWHILE = {
    "edited": lambda rig: rig.queue.edit("a", "theirs"),
    "claimed": lambda rig: rig.queue.claim(),
    "done": lambda rig: rig.consume(),
    "retried": lambda rig: rig.queue.reject(*rig.queue.claim(), retry=True),
    "failed": lambda rig: rig.queue.reject(*rig.queue.claim()),
}


@pytest.mark.parametrize("change", MEANWHILE)
def test_an_edit_fails_if_the_message_has_changed(rig, change):
    def slow(message):
        MEANWHILE[change](rig)
        return "mine"

    rig.fill("a")
    with pytest.raises(Conflict):
        rig.queue.edit("a", slow)
    assert b"mine" not in payloads(rig).values()


def test_an_edit_follows_a_message_that_has_only_come_nearer(solo):
    def slow(message):
        solo.make_due()
        solo.queue.ack(*solo.queue.claim())
        return message.payload.replace(b'"a"', b'"A"')

    solo.fill("xy")
    solo.fill("a", delay=3600)
    assert solo.queue.edit("a", slow)
    assert payloads(solo) == {"y": b'{"n":"y"}', "a": b'{"n":"A"}'}


def test_the_editor(solo, tmp_path):
    def edit(script, code=0):
        (tmp_path / "my editor").write_text(script)
        env = {"EDITOR": f"sh '{tmp_path}/my editor'", "VISUAL": "", "TMPDIR": str(tmp_path)}
        return solo.run("edit", "--id", "a", env=env, code=code)

    solo.fill("a")
    assert edit('echo >>"$1"').record["status"] == "unchanged"
    edit('echo \'{"n":2}\' >"$1"; exit 1', 2)
    edit(': >"$1"', 2)
    assert edit('echo \'{"n":3}\' >"$1"').record["status"] == "edited"
    assert (payloads(solo), list(tmp_path.glob("qctl-*"))) == ({"a": b'{"n":3}'}, [])
    for script, code in (
        ("echo '{typo' >$1", 2),
        ("qctl edit jobs --id a [] >&2; echo [4] >$1", 4),
    ):
        kept = edit(script, code).err.rpartition("Your text is in ")[2].rstrip(".\n")
        with open(kept) as file:
            assert file.read() in ("{typo\n", "[4]\n")
    assert (
        "set EDITOR" in solo.run("edit", "--id", "a", env={"EDITOR": "", "VISUAL": ""}, code=2).err
    )


def test_an_id_that_two_messages_have_is_not_edited(solo):
    solo.push(envelope("a", [1]), envelope("a", [2]))
    assert "2 messages" in solo.run("edit", "--id", "a", "x", code=4).err
    assert solo.queue.cancel("a") == {"a": "cancelled"}
    assert solo.counts() == {}


def test_retry_runs_delayed_messages_now_and_keeps_their_attempts(rig):
    rig.queue.config(backoff=(3600, 3600))
    rig.queue.reject(*rig.claimed("r"), retry=True)
    rig.fill("b", delay=9000)
    rig.fill("p", delay=8000, priority=True)
    rig.fill("k", delay=9000)
    assert rig.run("retry", "--state", "delayed", "--id", "r", "b", "p").record["retried"] == 3
    assert [(claim.id, claim.attempt) for claim in rig.consume()] == [("p", 1), ("r", 2), ("b", 1)]
    assert rig.ids("delayed") == ["k"]


def test_drain_frees_one_hosts_claims_in_every_queue(rig):
    other = rig.sibling("other")
    rig.claimed(range(1200), owner="web-3:1")
    rig.claimed("k", owner="web-30:1")
    other.claimed("u", lease=None, owner="web-3:2")
    assert "see --force" in rig.qctl("drain", "--all", "--owner", "web-3").err
    rig.qctl("drain", "--all", "--force", code=2)
    flags = "--json", "drain", "--all", "--owner", "web-3", "--force"
    for more in (["--dry-run"], []):
        assert [r["reclaimed"] for r in rig.qctl(*flags, *more).records] == [1200, 1]
    assert (rig.ids("claimed"), rig.ids(), other.ids()) == (["k"], [*map(str, range(1200))], ["u"])
    assert next(rig.queue.log(ids=["0"])).reason.startswith("forced by ")
