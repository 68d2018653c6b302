import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qctl.foreign.utopia.bodies import with_new_pid
from qctl.format import envelope
from tests.support.strategies import documents


@st.composite
def foreign_envelopes(draw):
    fields = {
        "pid": draw(st.text(min_size=1)),
        "payload": draw(documents),
        "extra": draw(documents),
    }
    fields |= {"timestamp": draw(st.integers(1, 2**32)), "attempts": draw(st.integers(0, 99))}
    shuffled = dict(draw(st.permutations(list(fields.items()))))
    style = draw(st.sampled_from([{}, {"indent": 1}, {"separators": (",", ":")}]))
    return fields, json.dumps(shuffled, ensure_ascii=draw(st.booleans()), **style).encode()


@given(foreign_envelopes())
def test_an_envelope_is_parsed_with_any_member_order_and_spacing(case):
    fields, data = case
    read = envelope.parse(data)
    assert read[:3] == (fields["pid"], fields["timestamp"], fields["attempts"])
    assert json.loads(read.payload) == fields["payload"]


@given(foreign_envelopes())
def test_a_new_pid_keeps_every_other_member(case):
    fields, data = case
    again = with_new_pid(data, "new", 7)
    assert json.loads(again) == fields | {
        "pid": "new",
        "recovered_from": fields["pid"],
        "attempts": 7,
    }
    assert envelope.parse(again).payload.strip() == envelope.parse(data).payload.strip()


@given(foreign_envelopes(), st.data())
def test_a_damaged_envelope_is_unreadable_or_still_json(case, data):
    at = data.draw(st.integers(0, len(case[1]) - 1))
    damaged = case[1][:at] + data.draw(st.binary(max_size=2)) + case[1][at + 1 :]
    try:
        read = envelope.parse(damaged)
    except envelope.UnreadableEnvelope as problem:
        assert str(problem)
    else:
        assert read.id == json.loads(damaged)["pid"]


def test_the_last_of_two_attempts_members_counts():
    assert envelope.parse(b'{"attempts":1,"pid":"a","payload":[],"attempts":4}').attempts == 4


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"[]",
        b'{"pid":"","payload":{}}',
        b'{"pid":1,"payload":{}}',
        b'{"pid":"a"}',
        b'{"pid":"a","payload":{}}x',
        b'{"pid":"a","payload":[NaN]}',
        b'{"pid":"a","encoding":"base64","payload":{"data":"!"}}',
        b"\0\0\0\2\x14",
    ],
)
def test_a_malformed_envelope_raises_unreadable_envelope(data):
    with pytest.raises(envelope.UnreadableEnvelope):
        envelope.parse(data)
