import os
import re

from tests.support.rig import envelope


def test_claim_prints_one_json_line_and_keeps_numbers_exactly_as_published(rig):
    rig.queue.publish('{\n "n": 12345678901234567890, "f": 1.10\n}\n', id="a")
    result = rig.qctl("claim", "jobs", "--lease", "1m")
    assert list(result.record) == [
        *("queue", "id", "receipt", "attempt", "published_at", "lease_until", "encoding", "payload")
    ]
    assert result.out.endswith('"payload":{ "n": 12345678901234567890, "f": 1.10}}\n')
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+Z", result.record["lease_until"])
    assert re.fullmatch(r".+:\d+", next(rig.queue.messages("claimed")).owner)


def test_text_and_binary_payloads_are_printed_as_json_strings(solo):
    solo.queue.publish_many([("a", "a line of text\n"), ("b", b"\xff\0")])
    found = [
        (r["encoding"], r["payload"], r["lease_until"])
        for r in solo.run("claim", "--count", 5).records
    ]
    assert found == [("text", "a line of text\n", None), ("base64", "/wA=", None)]


def test_nothing_to_claim_is_exit_3(rig):
    assert rig.run("claim", "--wait", "50ms", code=3).out == ""


def test_output_writes_exact_bytes_and_prints_the_receipt(rig, tmp_path):
    rig.queue.publish(b"\xff\r\n")
    receipt = rig.qctl("claim", "jobs", "--lease", "1m", "-o", tmp_path / "job").out.strip()
    assert (tmp_path / "job").read_bytes() == b"\xff\r\n"
    assert rig.qctl("ack", "jobs", receipt).out == f"acked {receipt}\n"


def test_claims_that_cannot_be_written_to_the_output_are_released(solo, tmp_path):
    solo.fill("abc")
    assert "Released 1 message" in solo.run("claim", "-o", tmp_path / "no/job", code=2).err
    read_end, write_end = os.pipe()
    os.close(read_end)
    claim = solo.start("claim", "jobs", "--count", 2, stdout=write_end)
    os.close(write_end)
    claim.wait(141)
    assert claim.err == ""
    assert [(claim.id, claim.attempt) for claim in solo.consume()] == [(id, 1) for id in "abc"]


def test_a_claim_without_a_lease_prints_a_warning_on_a_terminal(solo):
    solo.fill("a")
    assert "no --lease" in solo.terminal("claim", "jobs").wait()


def test_quarantined_entries_are_mentioned(solo):
    solo.push(b"junk", envelope("a"))
    assert "quarantined 1 unreadable" in solo.run("claim").err
