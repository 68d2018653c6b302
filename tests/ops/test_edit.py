import pytest

from qctl import Conflict
from qctl.storage.backup import DurableFile
from tests.ops.states import STATES, one_in_each_state
from tests.support.rig import envelope


def payloads(rig):
    return {m.id: m.payload for m in rig.queue.messages(payloads=True)}


def test_a_purge_skips_a_message_that_was_edited_after_its_backup_was_written(
    solo, tmp_path, monkeypatch
):
    async def edit(backup):
        monkeypatch.undo()
        solo.queue.edit("a", lambda message: {**message.json(), "more": 1})

    solo.fill("ab", delay=3600)
    monkeypatch.setattr(DurableFile, "sync", edit)
    assert solo.queue.purge("delayed", backup=tmp_path / "file").purged == 1
    assert payloads(solo) == {"a": b'{"n":"a","more":1}'}


def test_an_edit_changes_the_payload_and_nothing_else(rig):
    one_in_each_state(rig)
    new, before = b' {"big": 12345678901234567890.10}\n', list(rig.queue.messages())
    for id in set(STATES) - {"claimed"}:
        assert rig.run("edit", "--id", id, "-", stdin=new).record["status"] == "edited"
        assert payloads(rig)[id] == new

    def metadata(m):
        return m.id, m.state, m.attempt, m.published_at, m.due_at, m.failed_at, m.reason, m.owner

    assert list(map(metadata, rig.queue.messages())) == list(map(metadata, before))
    assert rig.run("edit", "--id", "pending", new).record["status"] == "unchanged"
    assert rig.queue.publish({"n": "pending"}, id="pending").status == "existing"
    assert "may be running" in rig.run("edit", "--id", "claimed", "x", code=4).err
    rig.run("edit", "--id", "unknown", "x", code=3)
    for wrong in ("{", "# fixed\n{}", "```json\n{}\n```"):
        rig.run("edit", "--id", "pending", wrong, code=2)


def test_an_edit_to_any_encoding_keeps_attempts_and_other_producers_members(solo):
    solo.push('{ "queue": "jobs", "key": 1.50, "payload": [1], "pid": "a", "attempts": 2 }')
    for new in (b"text", b"\xff\x00", b'{"a": 1} '):
        assert solo.queue.edit("a", new)
        assert (payloads(solo), b'"key":1.50' in solo.envelopes()["pending"][0]) == ({"a": new}, 1)
    assert solo.consume()[0].attempt == 3


CONCURRENT_CHANGES = {
    "edited": lambda rig: rig.queue.edit("a", "theirs"),
    "claimed": lambda rig: rig.queue.claim(),
    "done": lambda rig: rig.consume(),
    "retried": lambda rig: rig.queue.reject(*rig.queue.claim(), retry=True),
    "failed": lambda rig: rig.queue.reject(*rig.queue.claim()),
}


@pytest.mark.parametrize("change", CONCURRENT_CHANGES)
def test_an_edit_fails_if_the_message_has_changed(rig, change):
    def change_queue_then_edit(message):
        CONCURRENT_CHANGES[change](rig)
        return "mine"

    rig.fill("a")
    with pytest.raises(Conflict):
        rig.queue.edit("a", change_queue_then_edit)
    assert b"mine" not in payloads(rig).values()


def test_an_edit_succeeds_if_the_message_has_only_gone_from_delayed_to_pending(solo):
    def change_queue_then_edit(message):
        solo.make_due()
        solo.queue.ack(*solo.queue.claim())
        return message.payload.replace(b'"a"', b'"A"')

    solo.fill("xy")
    solo.fill("a", delay=3600)
    assert solo.queue.edit("a", change_queue_then_edit)
    assert payloads(solo) == {"y": b'{"n":"y"}', "a": b'{"n":"A"}'}


def test_edit_without_a_payload_opens_the_editor_and_saves_refused_text_in_a_file(solo, tmp_path):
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


def test_edit_refuses_an_id_that_two_messages_share(solo):
    solo.push(envelope("a", [1]), envelope("a", [2]))
    assert "2 messages" in solo.run("edit", "--id", "a", "x", code=4).err
    assert solo.queue.cancel("a") == {"a": "cancelled"}
    assert solo.counts() == {}
