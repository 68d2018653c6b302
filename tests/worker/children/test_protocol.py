"""What a child of `work --persistent` reads, and what each of its answers does."""

import json
import sys

import pytest

from qctl import Worker
from qctl.format.checks import MAX_PAYLOAD_BYTES
from qctl.testing.sandbox import wait_until
from qctl.worker.children import persistent
from tests.support.processes import ROOT, records_in

EXAMPLES = {"child.py": sys.executable, "child.mjs": "node", "child.php": "php", "child.sh": "bash"}
# Answers each message with the message itself as the result.
ECHO = (
    "import json, os, sys\n"
    "answers = os.fdopen(3, 'w')\n"
    "for line in sys.stdin:\n"
    "    id = json.dumps(json.loads(line)['id'])\n"
    """    print('{"id":%s,"status":"ok","result":%s}' % (id, line.strip()), file=answers)\n"""
    "    answers.flush()"
)


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_example_child_acks_and_retries_in_one_process(rig, name):
    rig.queue.config(max_attempts=1, track=True)
    awkward_id = 'é "42" \\ \u2028'
    large = {"to": "bob", "text": "\u2028é" * 40_000}
    rig.queue.publish_many([("007", {"to": "ada"}), ("bad", {"cc": 1}), (awkward_id, large)])
    command = EXAMPLES[name], ROOT / "examples" / "children" / name
    result = rig.run("work", "--until-empty", "--persistent", "--", *command, code=9)
    assert result.out == "sending to ada\nsending to bob\n"
    assert [rig.queue.wait(id).result for id in ("007", awkward_id)] == [b"sent", b"sent"]
    (failed,) = rig.queue.messages()
    assert (failed.id, failed.reason[:16]) == ("bad", "answered retry: ")
    assert {event["event"] for event in records_in(result.err)} == {
        *("ready", "started", "acked", "failed", "stopped")
    }


@pytest.mark.parametrize(
    "payload", [b'{"n":\n 12345678901234567890.10}', b"two\nlines", b"\xff\x00", b""]
)
def test_the_line_has_the_fields_of_a_claim_without_the_receipt(solo, payload, monkeypatch):
    monkeypatch.setenv("TRACEPARENT", f"00-{'1' * 32}-{'2' * 16}-01")
    solo.queue.publish(payload, id="a", key="k", track=True, raw=payload == b"")
    printed = solo.run("claim", "--lease", "1m").out
    solo.queue.release(json.loads(printed)["receipt"])
    Worker(solo.queue, [sys.executable, "-c", ECHO], persistent=True, until_empty=True).run()
    claim, line = (
        json.loads(text, parse_float=str) for text in (printed, solo.queue.wait("a").result)
    )
    assert line.pop("lease_until") > line["published_at"]
    del claim["receipt"], claim["lease_until"]
    assert line == claim and {"key", "traceparent"} < line.keys()


def test_each_status_settles_the_message_in_its_own_way(rig, start):
    rig.queue.config(backoff=(3600, 3600))
    for id, code in {
        "ok": "answer('ok', reason='ignored', delay=None)",
        "echo": "answer(**message, status='ok')",
        "retry": "answer('retry', reason='no route', then={'queue': 'next', 'payload': 'x'})",
        "fail": "answer('fail', reason={'code': 5})",
        "seconds": "answer('snooze', delay=7200.5)",
        "duration": "answer('snooze', delay='3h')",
        "default": "answer('snooze')",
    }.items():
        rig.queue.publish(code, id=id)
    worker = start(rig, "persistent", "--max-jobs", 7, "--snooze", "4h")
    worker.wait(9)
    assert [event["id"] for event in worker.events("acked")] == ["ok", "echo"]
    assert [event["delay"] for event in worker.events("snoozed")] == [7200.5, 10800, 14400]
    assert {m.id: (m.state, m.attempt, m.reason) for m in rig.queue.messages()} == {
        "retry": ("delayed", 2, None),
        "fail": ("failed", 1, 'answered fail: {"code": 5}'),
        **dict.fromkeys(("seconds", "duration", "default"), ("delayed", 1, None)),
    }
    assert [entry.reason for entry in rig.queue.log(ids=["retry"])] == ["answered retry: no route"]
    assert "no route" not in worker.err and rig.sibling("next").ids() == []


BROKEN = {
    "sys.exit(0)": "exit 0 without an answer",
    "sys.exit(65)": "exit 65",
    "os.kill(os.getpid(), 9)": "signal SIGKILL, perhaps from the out-of-memory killer",
    'print(\'{"id":"bad","status":"ok"}\', flush=True); sys.exit()': "exit 0 without",
    'write(b\'{"id":"bad","status":"ok"}\'); sys.exit()': "exit 0, after an answer without a",
    "answer('ok', id='other')": "the child answered for another id",
    "answer('ok', id=None)": "the child's answer needs the message's id",
    "answer('OK')": "the child must answer with the status",
    "answer(True)": "the child must answer with the status",
    "answer('ok', than=[])": 'the child\'s answer has the unknown field "than"',
    "answer('snooze')": "the child's snooze has no delay",
    "answer('snooze', delay=-1)": "the child's delay is not valid",
    "answer('snooze', delay=time.time())": "the child's delay is not valid: the delay looks like",
    "write(b'ok')": "the child's answer is not a JSON object: ok",
    "write(b'[]\\n')": "the child's answer is not a JSON object",
    'write(b\'{"id":"bad","status":"ok"} x\\n\')': "the child's answer is not a JSON object",
    "write(b'{\"result\":' + b'[' * 99999 + b'\\n')": "the child's answer is not a JSON object",
    'write(b\'{"id":"\\xff"}\\n\')': "the child's answer is not valid UTF-8",
    "answers.close(); time.sleep(600)": "the child closed file descriptor 3",
    "os.system('sleep 600 &'); os._exit(4)": "exit 4",  # `sleep` keeps the pipes open
}


@pytest.mark.parametrize("code", BROKEN)
def test_a_child_that_breaks_the_protocol_is_replaced_and_never_acks(solo, run_each, code):
    pid = "answer('ok', result=os.getpid())"
    _, reasons = run_each(solo, "persistent", before=pid, bad=code, after=pid)
    assert list(reasons) == ["bad"] and reasons["bad"].startswith(BROKEN[code])
    assert solo.queue.wait("before").result != solo.queue.wait("after").result


def test_an_answer_after_the_timeouts_signal_is_ignored(solo, run_each):
    code = "import signal; signal.signal(15, lambda *_: answer('ok')); time.sleep(600)"
    _, reasons = run_each(solo, "persistent", "--job-timeout", "1s", first="pass", bad=code)
    assert reasons == {"bad": "timeout: the job would not stop, so its process was killed"}


def test_a_repeated_answer_does_not_ack_the_next_attempt_of_the_same_id(solo, start, tmp_path):
    solo.queue.config(backoff=(0.001, 0.001))
    code = (
        "if message['attempt'] > 1: answer('fail')\n"
        "else: answer('retry'); import select; select.select([0], [], []); answer('ok'); "
        "time.sleep(600)"
    )
    solo.queue.publish(code, id="a")
    worker = start(solo, "persistent", "--until-empty")
    worker.wait(9)
    assert [(message.id, message.attempt) for message in solo.queue.messages("failed")] == [
        ("a", 2)
    ]
    assert worker.events("exited")[0]["reason"] == "the child answered while it had no job"


def test_a_timeout_before_any_answer_hints_at_the_missing_line_break(solo, run_each):
    code = """write(b'{"id":"a","status":"ok"}')"""
    _, reasons = run_each(solo, "persistent", "--job-timeout", "1s", a=code)
    assert reasons["a"].startswith("timeout, and no child has written a whole line")


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_child_does_not_ack_if_persistent_is_forgotten(solo, name):
    solo.queue.publish({"to": "ada"})
    command = EXAMPLES[name], ROOT / "examples" / "children" / name
    result = solo.run("work", "--max-jobs", 1, "--", *command)
    assert "with --persistent" in result.out + result.err and solo.counts() == {"delayed": 1}


def test_a_byte_order_mark_blank_lines_and_crlf_are_accepted(solo, run_each):
    code = """write(b'\\xef\\xbb\\xbf {"id": "a", "status": "ok"}\\r\\n\\r\\n')"""
    worker, reasons = run_each(solo, "persistent", a=code, b="pass")
    assert (reasons, worker.events("exited")) == ({}, [])


def test_a_reason_has_only_the_stderr_of_its_own_job(solo, run_each):
    worker, reasons = run_each(
        solo,
        "persistent",
        first="os.write(2, b'from the first')",
        second="os.write(2, b'from the second'); answer('fail')",
        third="os._exit(1)",
    )
    assert reasons == {"second": "answered fail: from the second", "third": "exit 1"}
    assert "from the first\n" in worker.err and len(worker.events("failed")) == 2


def test_a_result_keeps_its_digits_and_is_handed_on_with_the_messages_of_then(rig, start):
    answer = (
        '{"id":"a","status":"ok","result":{"n":12345678901234567890.10},"then":['
        '{"queue":"more","payload":{"brace":"{","n":1.10}},'
        '{"queue":"more","payload":"/wA=","encoding":"base64","id":"own","key":null},'
        '{"queue":"more","payload":"{ text","encoding":"text","key":"other"}]}\n'
    )
    rig.queue.publish(f"write({answer.encode()!r})", id="a", key="k", track=True)
    start(rig, "persistent", "--until-empty", "--then", "next").wait()
    result = b'{"n":12345678901234567890.10}'
    assert rig.queue.wait("a").result == result
    assert [(c.id, c.key, c.payload) for c in rig.sibling("next").consume()] == [("a", "k", result)]
    assert [(c.id, c.key, c.payload) for c in rig.sibling("more").consume()] == [
        ("a", "k", b'{"brace":"{","n":1.10}'),
        ("own", None, b"\xff\0"),
        ("a#2", "other", b"{ text"),
    ]


def test_an_invalid_message_in_then_fails_the_job_and_publishes_nothing(solo, run_each):
    good = {"queue": "next", "payload": "x"}
    bad = {
        "text": "next",
        "no-payload": {"queue": "next"},
        "typo": good | {"idd": "x"},
        "base64": good | {"encoding": "base64"},
        "encoding": good | {"encoding": "hex"},
        "json": good | {"payload": "{ no"},
        "queue": good | {"queue": 5},
        "itself": good | {"queue": "jobs"},
        "id": good | {"id": 5},
    }
    code = {id: f"answer('ok', then={[good, message]})" for id, message in bad.items()}
    _, reasons = run_each(solo, "persistent", **code)
    assert {id: reason[:16] for id, reason in reasons.items()} == dict.fromkeys(
        bad, "cannot hand on: "
    )
    assert solo.sibling("next").ids() == []


def test_a_payload_and_a_result_of_the_largest_size_pass(solo, run_each):
    code = "answer('ok', result='y' * len(message['payload'])) #".ljust(MAX_PAYLOAD_BYTES, "x")
    run_each(solo, "persistent", a=code)
    assert solo.queue.wait("a").result == b"y" * MAX_PAYLOAD_BYTES


def test_an_endless_answer_is_refused_without_being_buffered(solo):
    solo.queue.config(max_attempts=1)
    solo.fill("a")
    child = """read line; printf '{"id":"a","result":"' >&3; tr '\\0' x </dev/zero >&3"""
    flags = "--until-empty", "--persistent", "--", "sh", "-c", child
    assert solo.run("work", *flags, code=9, measure=True).peak_mb < 100
    assert [m.reason for m in solo.queue.messages()] == ["the child's answer is larger than 16 MiB"]


def test_a_child_that_does_not_read_a_large_payload_does_not_block_the_other_slots(solo, running):
    solo.queue.publish("x" * 2**20, id="large")
    solo.fill("b")
    child = """head -c 30 | grep -q large && exec sleep 600; echo '{"id":"b","status":"ok"}' >&3"""
    worker = running(solo.queue, ["sh", "-c", child], persistent=True, concurrency=2)
    assert worker.wait_for("acked")["id"] == "b"


def test_a_child_that_answers_on_the_wrong_descriptor_gets_one_hint(solo, running, monkeypatch):
    monkeypatch.setattr(persistent, "_HINT_AFTER_SECONDS", 0)
    solo.fill("ab")
    worker = running(solo.queue, ["sh", "-c", "cat >/dev/null"], persistent=True, concurrency=2)
    assert "file descriptor 3" in worker.wait_for("waiting")["reason"]
    wait_until(lambda: len(worker.events("started")) == 2, "both jobs to start")
    worker.stop()
    assert len(worker.events("waiting")) == 1
