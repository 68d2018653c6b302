import io
import json

from tests.cli.populated_queue import populate
from tests.support.rig import envelope


def test_export_and_import_restore_every_state_the_ids_and_the_policy(rig):
    populate(rig)
    before, copy = rig.snapshot(), rig.sibling("copy")
    exported = rig.run("export")
    assert rig.snapshot() == before
    assert exported.records[-1] == {"type": "end", "messages": 7, "moved": False}
    assert copy.run("import", stdin=exported.stdout).record["imported"] == 7

    stored = rig.envelopes()
    assert copy.envelopes() == stored | {
        "pending": stored["pending"] + stored["claimed"],
        "claimed": [],
    }
    for state in ("failed", "quarantined", "delayed"):
        assert list(copy.queue.messages(state)) == list(rig.queue.messages(state))
    assert copy.queue.config() == rig.queue.config()
    assert copy.queue.publish({"n": "done"}, id="done").status == "existing"

    copy.consume()
    again = copy.run("import", stdin=exported.stdout).record
    assert (again["imported"], again["already"]) == (0, 7)


def test_an_export_reports_moved_if_another_producers_messages_are_claimed_meanwhile(solo):
    solo.push(*(envelope(str(n)) for n in range(100)))

    def claim_one(done, total):
        solo.queue.claim(lease=60)

    file = io.BytesIO()
    assert solo.queue.export(file, on_progress=claim_one).moved
    written = file.getvalue().splitlines()
    assert json.loads(written[-1])["moved"] is True


def test_an_expired_claim_that_is_renewed_meanwhile_is_exported_once(solo):
    claims = solo.expired(range(100))

    def renew(done, total):
        if done:
            solo.queue.renew(claims[0])

    assert solo.queue.export(io.BytesIO(), on_progress=renew).messages == 100
