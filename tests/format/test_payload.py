import codecs
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qctl import InvalidInput
from qctl.format import envelope, payload
from tests.support.strategies import documents


def digest(data, **options):
    return payload.encode(data, **options)[1]


def round_trip(data, **options):
    members = payload.encode(data, **options)[0]
    return envelope.parse(b'{"pid":"a","queue":"q","timestamp":1,%s}' % members)


@pytest.mark.parametrize(
    ("data", "priority", "stored", "content_id"),
    [
        (b'{"a":1}', False, b"1nY0m9L8ka4blvcmrClhU2Fzvz", "6349bd2fc91ae1b96f726ac296153617"),
        (b'{"a":1}', True, b"1pY0m9L8ka4blvcmrClhU2Fzvz", "6349bd2fc91ae1b96f726ac296153617"),
        (
            b'{"z":[1.10,12345678901234567890],"\xc3\xa9":null}',
            False,
            b"1nKuE1JilL5e2GB0dBO/IsO6yY",
            "2ae13526294be5ed860747413bf22c3b",
        ),
        (b"[]", False, b"1nnG/iZrJVt8rDKgAzr1Y3SzY/", "9c6fe266b255b7cac32a0033af56374b"),
        (b"hello", False, b"1nKwGp2E37mgy8KP8iRRy+sxBh", "2b01a9d84dfb9a0cbc28ff22451cbeb3"),
        (b"\xff\x00", False, b"1nPf+uXtwQhG8cXUSnuTUGvJif", "3dffae5edc10846f1c5d44a7b93506bc"),
    ],
)
def test_stored_fingerprints_never_change(data, priority, stored, content_id):
    assert payload.fingerprint(digest(data), priority) == stored
    assert payload.content_id(digest(data), None) == content_id


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ('{"a":1,"b":2}', '{ "b": 2,\n"a": 1 }\n'),
        ('["é/"]', r'["\u00e9\/"]'),
        ('["😀"]', r'["\ud83d\ude00"]'),
    ],
)
def test_fingerprint_ignores_order_space_and_escapes(one, other):
    assert digest(one) == digest(other)


def test_fingerprint_ignores_nothing_else():
    values = ["9007199254740993", "9007199254740992", "0.1", "0.10000000000000000001"]
    values += ["1", "1.0", '"1"', "1e0", "[]", "{}", "0", "-0", "null", '"null"', "[1,2]", "[2,1]"]
    digests = {digest(f"[{value}]") for value in values} | {digest("[1]", raw=True)}
    assert len(digests) == len(values) + 1


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ('{"a":\n  oops}', "line 2, column 3"),
        ('{"a":1} trailing', "column 9"),
        ("[NaN]", "holds NaN"),
        ("[-Infinity]", "holds -Infinity"),
        (r'["\ud800"]', "lone surrogate"),
        (r'{"\udc00":1}', "lone surrogate"),
        ('{"a":{"b":1,"b":2}}', 'repeats the key "b"'),
        ("[" * 501 + "]" * 501, "deeper than 500"),
        ("[" * 100_000, "deeper than 500"),
        (b'["\xff"]', "not valid UTF-8"),
        ('{"a":1}'.encode("utf-16-le"), "UTF-16 without a byte-order mark"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_json_that_could_not_be_read_back_is_refused_unless_raw(data, cause):
    with pytest.raises(InvalidInput, match=cause) as refusal:
        if type(data) is bytes:
            payload.refuse_misencoded_json(data)  # as the command does
        payload.encode(data)
    assert "--raw" in refusal.value.hint
    assert round_trip(data, raw=True).payload == (data if type(data) is bytes else data.encode())


@pytest.mark.parametrize("data", ["", " \n", 5, None, {"a": b""}, "\ud800"], ids=ascii)
def test_an_empty_or_unencodable_payload_is_refused(data):
    with pytest.raises(InvalidInput):
        payload.encode(data)


def test_a_payload_exactly_at_the_depth_or_size_limit_is_allowed():
    assert round_trip("[" * 500 + "]" * 500).encoding == "json"
    assert len(round_trip(b"x" * 2**24).payload) == 2**24
    with pytest.raises(InvalidInput, match="larger than 16 MiB"):
        payload.encode(b"x" * (2**24 + 1))


@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16", "utf-32"])
def test_only_json_loses_its_byte_order_mark(codec):
    assert round_trip('{"a":"é"}\r\n'.encode(codec)).payload == '{"a":"é"}\r\n'.encode()
    assert round_trip("héllo".encode(codec)).payload == "héllo".encode(codec)


def test_big_endian_utf16_is_read_too():
    assert round_trip(codecs.BOM_UTF16_BE + "[1]".encode("utf-16-be")).payload == b"[1]"


@pytest.mark.parametrize(
    ("data", "encoding"), [(b"hello", "text"), (b"\xff", "base64"), (b"\0" * 30, "base64")]
)
def test_opaque_bytes_take_the_shorter_encoding(data, encoding):
    assert round_trip(data).encoding == encoding


@given(st.binary() | st.text().map(str.encode))
def test_any_bytes_come_back_exactly(data):
    assert round_trip(data, raw=True).payload == data


@given(documents, st.sampled_from([None, 2]), st.booleans(), st.sampled_from(["", "\n", " \r\n"]))
def test_any_json_comes_back_exactly_and_its_formatting_does_not_change_its_fingerprint(
    value, indent, escaped, space
):
    text = space + json.dumps(value, indent=indent, ensure_ascii=escaped, sort_keys=True) + space
    assert round_trip(text).payload == text.encode()
    assert digest(text) == digest(value)


@given(st.text('{}[]",:\\u0d81e-. \n', max_size=30))
def test_text_that_resembles_json_is_refused_or_comes_back_exactly(text):
    try:
        back = round_trip(text)
    except InvalidInput as error:
        assert error.hint
    else:
        assert back.payload == text.encode()
