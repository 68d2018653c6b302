"""The interface and the stored data of each release still work.

Each folder of fixtures was written by record.py, running at that release.
"""

import json
from pathlib import Path

import pytest

from qctl import Conflict, NotDurable, OutcomeUnknown
from qctl.cli import error_handling
from tests.release import interface, stored

FORMATS = sorted(Path(__file__).parent.glob("format-*"))
# The released and the current exit code. CHANGELOG.md has each change, with its upgrade step.
CHANGED_EXIT_CODES = {
    "work jobs --until-empty -- sh -c '[ $QCTL_ID != a ]'": (0, 9),
    "check jobs --max-pending 1000": (0, 2),
}
PENDING_IDS = ["priority", "reclaimed", "json", "text", "binary", "php"]


def removed_since_release(fixture, current_interface):
    """List the entries of a fixture file, in any release, that `current_interface` lacks."""
    return [
        f"{name}: {part}"
        for folder in FORMATS
        for name, parts in json.loads((folder / fixture).read_text()).items()
        for part in ["itself", *parts]
        if name not in current_interface or part not in ["itself", *current_interface[name]]
    ]


def test_no_command_flag_or_argument_is_gone():
    assert removed_since_release("commands.json", interface.commands()) == []


def test_no_exported_name_member_or_parameter_is_gone():
    assert removed_since_release("names.json", interface.names()) == []


def test_no_json_field_is_gone_and_no_exit_code_has_changed(own, tmp_path):
    current_interface = interface.session(own, tmp_path)
    for line, (released, current) in CHANGED_EXIT_CODES.items():
        assert current_interface[line][0] == f"exit {current}"
        current_interface[line].append(f"exit {released}")
    assert removed_since_release("session.json", current_interface) == []


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (OutcomeUnknown(""), 7),
        (NotDurable(""), 7),
        (KeyError(), 70),
        (KeyboardInterrupt(), 130),
        (error_handling.output.PipeClosed(), 141),
    ],
)
def test_exit_codes_that_the_recorded_session_does_not_cover_are_unchanged(error, code):
    def fail():
        raise error

    assert error_handling.run_and_report_errors(fail) == code


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def folder(request):
    """The fixture folder of a released format. The test runs once for each format."""
    return request.param


def has_recorded_ids_and_policy(queue):
    assert queue.publish({"n": "done"}, id="done").status == "existing"
    assert queue.publish('{"big":12345678901234567890.10}', id="json").status == "existing"
    assert queue.publish(b"\xff\x00", id="binary").status == "existing"
    assert queue.publish("first", id="priority", priority=True).status == "existing"
    with pytest.raises(Conflict):
        queue.publish("other", id="text")
    return queue.config().max_attempts == 5


def test_a_released_queue_is_intact_and_every_message_can_be_finished(empty_rig, folder):
    database = json.loads((folder / "keys.json").read_text())
    stored.restore(empty_rig, database)
    queue, released = empty_rig.queue, stored.records(folder / "listing.jsonl")
    stored.assert_kept(released, stored.listing(empty_rig))
    assert has_recorded_ids_and_policy(queue) and queue.inspect().paused

    settled = next(keys["zset"] for name, keys in database.items() if ":settled:" in name)
    assert queue.ack(*(r[:-4] for r in settled if r.endswith(":ack"))) == ["already"]
    receipts = {message["id"]: message.get("receipt") for message in released}
    assert queue.renew(receipts["leased"]) == ["renewed"]
    assert queue.ack(receipts["leased"], receipts["unleased"]) == ["acked", "acked"]
    assert queue.reclaim().ids == ("expired",)
    assert [queue.retry(all=True, state=s).retried for s in ("failed", "quarantined")] == [1, 1]
    empty_rig.make_due()
    queue.resume()
    claims = {claim.id: claim for claim in empty_rig.consume()}
    assert list(claims)[:10] == ["delayed-front", *PENDING_IDS, "expired", "failed", "quarantined"]
    assert {id: claim.attempt for id, claim in claims.items() if claim.attempt > 1} == {
        "reclaimed": 2,
        "expired": 2,
        "retrying": 2,
    }
    assert claims["json"].payload == b'{"big": 12345678901234567890.10}\n'
    assert "delayed" in claims
    assert empty_rig.envelopes()["quarantined"] == [b"\xff not an envelope"]


@pytest.mark.parametrize("file", ["export.jsonl", "backup.jsonl"])
def test_a_released_export_or_backup_is_imported_completely(empty_rig, folder, file):
    released = stored.records(folder / "listing.jsonl")
    assert empty_rig.run("import", "-f", folder / file).record["imported"] == len(released) == 15
    assert stored.exported_fields(stored.listing(empty_rig)) == stored.exported_fields(released)
    assert empty_rig.ids() == [*PENDING_IDS, "expired", "leased", "unleased"]
    assert has_recorded_ids_and_policy(empty_rig.queue)
