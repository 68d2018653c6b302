"""The names of a queue's Redis keys."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from redis.crc import key_slot

from qctl import InvalidInput
from qctl.format import keys


def test_stored_names_never_change():
    parts = ["meta", "ids", "claims", "leases", "settled", "delayed", "waiting", "failed"]
    parts += ["quarantine", "wake", "woken", "journal", "outcomes", "ended", "cancels"]
    parts += ["tickets", "followers", "blocked", "stats", "gaps", "waits", "endings"]
    parts += ["workers", "reports", "outbox", "arrived", "routes", "removals"]
    parts += ["schedules", "ticks", "batches", "completions"]
    expected = [
        "qctl.queue.mail",
        *(f"qctl:{p}:{{qctl.queue.mail}}" for p in parts),
    ]
    assert [key.decode() for key in keys.QueueKeys("qctl", "mail").all] == expected
    assert keys.QueueKeys("{utopia-queue}", "a").part("meta") == b"qctl:meta:{utopia-queue}.queue.a"


@pytest.mark.parametrize("name", ["", "a{", "a}", "{}", "{a{b}}", "}a{", "a\nb", "\x9b", "x" * 257])
def test_bad_names_are_refused(name):
    for pair in (("qctl", name), (name, "mail")):
        with pytest.raises(InvalidInput):
            keys.QueueKeys(*pair)


names = st.from_regex(r"[a.:é]{1,3}(\{[a.:]{1,3}\})?[a.:]{0,2}|\{a\}", fullmatch=True)


@given(names, names)
def test_all_keys_of_a_queue_share_one_slot_and_map_back_to_the_queue(namespace, name):
    found = keys.QueueKeys(namespace, name)
    assert {key_slot(key) for key in found.all} == {found.slot}
    identifying_keys = {*found.all} - set(map(found.part, ("stats", "arrived", "waits", "endings")))
    assert {keys.pending_key_of(key.decode(), True) for key in identifying_keys} == {
        found.pending.decode()
    }
