"""Payload bytes are stored exactly, and no script decodes a large payload."""

import pytest

from qctl.connection import blocking

PAYLOADS = {
    "20 digits": b'{"n":12345678901234567890,"f":1.10,"e":1E+2}',
    "5,000 digits": b"[" + b"9" * 5000 + b"]",
    "empty array": b"[]",
    "empty object": b"{}",
    "pretty": b' {\n  "a": [],\r\n\t"b": {}\n}\n',
    "own pid": b'{"pid":"other","payload":1,"encoding":"text"}',
    "own attempts": b'{"a":1,"attempts":7}',
    "like a wrapper": b'{"data":"aGk="}',
    "escapes": '{"s":"\\u00e9\\/é\\ud83d\\ude00\\u0000"}'.encode(),
    "deep": b"[" * 500 + b"]" * 500,
    "text": 'héllo ,"attempts":3}\n'.encode(),
    "number": b"1.10",
    "binary": bytes(range(256)),
    "large": b'{"pad":"' + b"x" * 1_200_000 + b'","attempts":7}\n',
}


@pytest.mark.parametrize("payload", PAYLOADS.values(), ids=PAYLOADS)
def test_payload_bytes_survive_every_transition(rig, payload):
    queue = rig.queue

    def claim(attempt):
        (found,) = queue.claim(lease=60)
        assert (found.id, found.attempt, found.payload) == ("a", attempt, payload)
        return found

    queue.publish(payload, id="a", delay=3600)
    rig.make_due()
    queue.release(claim(1))
    queue.release(claim(1), delay=3600)
    rig.make_due()
    rig.expire(claim(1))
    queue.reclaim()
    queue.reject(claim(2), retry=True)
    rig.make_due()
    queue.reject(claim(3))
    assert [message.payload for message in queue.messages(payloads=True)] == [payload]
    queue.retry(all=True)
    queue.quarantine(id="a")
    queue.retry(all=True, state="quarantined")
    queue.ack(claim(1))


def test_the_largest_allowed_payload_survives_a_reclaim(solo):
    payload = b"\xff" * 2**24
    solo.queue.publish(payload)
    solo.expire(*solo.queue.claim(lease=60))
    solo.queue.reclaim()
    assert [(claim.attempt, claim.payload == payload) for claim in solo.consume()] == [(2, True)]


# Nested too deeply for Lua's JSON decoder, so a script that decodes the envelope finds no id.
DEEP = "[" * 15_000 + "]" * 15_000
LARGE = '{"attempts":7,"deep":' + DEEP + ',"list":[{"a":1,"attempts":8}],"attempts":9}'


@pytest.mark.parametrize(
    ("layout", "id", "attempt"),
    [
        ('{"pid":"a","queue":"q","timestamp":1,"payload":%s}', "a", 1),
        ('{"pid":"a\\"b","queue":"q","timestamp":1,"payload":%s  }', 'a"b', 1),
        ('{"pid":"a","queue":"q","timestamp":1,"attempts":2,"payload":%s}', "a", 3),
        ('{"pid":"a","queue":"q","timestamp":1,"payload":%s,"attempts":3,"key":"k"}', "a", 4),
        ('{"attempts": 4, "payload": %s, "pid": "a"}', "a", 5),
    ],
)
def test_the_claim_script_reads_id_and_attempts_without_decoding_a_large_payload(
    solo, layout, id, attempt
):
    solo.is_broken = True
    solo.push(layout % LARGE)
    blocking.run(solo.store.write("claim", 1, 60_000, "me", "00000000", 0))
    assert [(m.id, m.attempt) for m in solo.queue.messages("claimed")] == [(id, attempt)]
