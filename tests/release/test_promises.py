"""What was released stays. record.py wrote the fixtures, running that release."""

import json
from pathlib import Path

import pytest

from qctl import Conflict, NotDurable, OutcomeUnknown
from qctl.cli import error_handling
from tests.release import interface, stored

FORMATS = sorted(Path(__file__).parent.glob("format-*"))
# Each is in CHANGELOG.md, with its upgrade step.
CHANGED_EXIT_CODES = {
    "work jobs --until-empty -- sh -c '[ $QCTL_ID != a ]'": (0, 9),
    "check jobs --max-pending 1000": (0, 2),
}
IN_ORDER = ["priority", "reclaimed", "json", "text", "binary", "php"]


def gone(fixture, now):
    return [
        f"{name}: {part}"
        for folder in FORMATS
        for name, parts in json.loads((folder / fixture).read_text()).items()
        for part in ["itself", *parts]
        if name not in now or part not in ["itself", *now[name]]
    ]


def test_no_command_flag_or_argument_is_gone():
    assert gone("commands.json", interface.commands()) == []


def test_no_exported_name_member_or_parameter_is_gone():
    assert gone("names.json", interface.names()) == []


def test_no_json_field_is_gone_and_no_exit_code_has_changed(own, tmp_path):
    now = interface.session(own, tmp_path)
    for line, (released, current) in CHANGED_EXIT_CODES.items():
        assert now[line][0] == f"exit {current}"
        now[line].append(f"exit {released}")
    assert gone("session.json", now) == []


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
def test_the_exit_codes_that_the_session_does_not_meet_stay(error, code):
    def fail():
        raise error

    assert error_handling.run_and_report_errors(fail) == code


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def folder(request):
    return request.param


def knows_its_ids_and_policy(queue):
    assert queue.publish({"n": "done"}, id="done").status == "existing"
    assert queue.publish('{"big":12345678901234567890.10}', id="json").status == "existing"
    assert queue.publish(b"\xff\x00", id="binary").status == "existing"
    assert queue.publish("first", id="priority", priority=True).status == "existing"
    with pytest.raises(Conflict):
        queue.publish("other", id="text")
    return queue.config().max_attempts == 5


def test_a_released_queue_opens_whole_and_every_message_can_be_finished(empty, folder):
    database = json.loads((folder / "keys.json").read_text())
    stored.restore(empty, database)
    queue, released = empty.queue, stored.records(folder / "listing.jsonl")
    stored.assert_kept(released, stored.listing(empty))
    assert knows_its_ids_and_policy(queue) and queue.inspect().paused

    settled = next(keys["zset"] for name, keys in database.items() if ":settled:" in name)
    assert queue.ack(*(r[:-4] for r in settled if r.endswith(":ack"))) == ["already"]
    receipts = {message["id"]: message.get("receipt") for message in released}
    assert queue.renew(receipts["leased"]) == ["renewed"]
    assert queue.ack(receipts["leased"], receipts["unleased"]) == ["acked", "acked"]
    assert queue.reclaim().ids == ("expired",)
    assert [queue.retry(all=True, state=s).retried for s in ("failed", "quarantined")] == [1, 1]
    empty.make_due()
    queue.resume()
    claims = {claim.id: claim for claim in empty.consume()}
    assert list(claims)[:10] == ["delayed-front", *IN_ORDER, "expired", "failed", "quarantined"]
    assert {id: claim.attempt for id, claim in claims.items() if claim.attempt > 1} == {
        "reclaimed": 2,
        "expired": 2,
        "retrying": 2,
    }
    assert claims["json"].payload == b'{"big": 12345678901234567890.10}\n'
    assert "delayed" in claims
    assert empty.envelopes()["quarantined"] == [b"\xff not an envelope"]


@pytest.mark.parametrize("file", ["export.jsonl", "backup.jsonl"])
def test_a_released_file_opens_whole(empty, folder, file):
    released = stored.records(folder / "listing.jsonl")
    assert empty.run("import", "-f", folder / file).record["imported"] == len(released) == 15
    assert stored.essence(stored.listing(empty)) == stored.essence(released)
    assert empty.ids() == [*IN_ORDER, "expired", "leased", "unleased"]
    assert knows_its_ids_and_policy(empty.queue)
