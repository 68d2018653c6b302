"""Splitting input into messages: as lines, as JSON values, or as the elements of an array."""

import gzip
import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from qctl import InvalidInput
from qctl.input import lines, values
from qctl.input.stream import InputStream
from qctl.input.table.options import TableOptions
from qctl.input.table.reader import TableReader
from tests.support.reading import Trickle, read

endings = st.sampled_from(["\n", "\r\n", "\r"])
encodings = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"])
chunk_sizes = st.integers(1, 20)
texts = st.text('a{]",\\é😀\u010a\n ', max_size=6)
containers = st.recursive(
    st.lists(texts | st.integers(), max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=4,
)


@given(
    st.lists(st.text("a{é😀\u010a", min_size=1, max_size=9), min_size=1, max_size=6),
    *(endings, st.booleans(), encodings, chunk_sizes, st.booleans()),
)
def test_lines_are_the_same_for_any_line_ending_encoding_or_compression(
    texts, ending, has_final_ending, codec, chunk, is_gzipped
):
    data = (ending.join(texts) + (ending if has_final_ending else "")).encode(codec)
    found = read(lines.read_records, gzip.compress(data) if is_gzipped else data, 100, chunk=chunk)
    assert found == [text.encode() for text in texts]


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_utf_16_or_32_without_a_bom_is_detected_if_it_starts_with_ascii_and_else_refused(codec):
    assert read(lines.read_records, "ada\n名前\n".encode(codec), 100) == [b"ada", "名前".encode()]
    data = "名前\nada\n".encode(codec)
    with pytest.raises(InvalidInput, match="--encoding"):
        read(lines.read_records, data, 100)
    assert read(lines.read_records, data, 100, encoding=codec) == ["名前".encode(), b"ada"]


@pytest.mark.parametrize("data", [b".\0./a\0./bc\0./d\0", b".\0./a\0./bc\0", b"a\0b\0"])
def test_the_output_of_find_print0_is_not_mistaken_for_utf_16(data):
    with pytest.raises(InvalidInput, match="--raw -0"):
        read(lines.read_records, data, 100)


def test_a_carriage_return_inside_a_line_is_kept():
    assert read(lines.read_records, b"a\rb\nc\n", 100) == [b"a\rb", b"c"]


@pytest.mark.parametrize("chunk", [1, 3, 5, 100])
def test_an_overlong_line_gives_one_error_and_the_next_line_is_intact(chunk):
    data = b"12345\r\n123456\n" + b"x" * 30 + b"\nok\n1234567"
    assert read(lines.read_records, data, 5, chunk=chunk) == [b"12345", 2, 3, b"ok", 5]


@given(
    st.lists(containers, max_size=5), st.sampled_from([None, 0, 2]), endings, encodings, chunk_sizes
)
def test_values_and_elements_keep_their_exact_bytes(items, indent, ending, codec, chunk):
    parts = [json.dumps(i, indent=indent, ensure_ascii=False).replace("\n", ending) for i in items]
    expected, space = [part.encode() for part in parts], "" if indent is None else ending
    array = f"{space}[{space}{f',{space}'.join(parts)}{space}]{space}"
    assert read(values.read_records, array.encode(codec), 10_000, chunk=chunk) == expected
    if len(items) > 1:
        data = ending.join(parts).encode(codec)
        assert read(values.read_records, data, 10_000, chunk=chunk) == expected


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ('{"a":1\n{"b":2}\n{"c":3}\n', [1, b'{"b":2}', b'{"c":3}']),
        ('{"a":\n{"b":2}\n{"c":3}\n', [1, b'{"b":2}', b'{"c":3}']),
        ('{"a":[1,\n{"b":2}\n', [1, b'{"b":2}']),
        ("[1,2\n[3]\n[4]\n", [1, b"[3]", b"[4]"]),
        ('{\n  "a": [\n    {"in": 1}\n  ],\n{\n  "b": 2\n}\n', [1, b'{\n  "b": 2\n}']),
        ('{"a":\n{"b":2}\n}\n{}', [b'{"a":\n{"b":2}\n}', b"{}"]),
    ],
)
def test_a_broken_value_gives_one_error_and_the_other_values_are_intact(data, expected):
    assert read(values.read_records, data, 1000) == expected


def test_an_array_too_large_for_a_message_is_split_and_a_long_element_is_bad():
    data = '[{"a":1},\n{"long":"' + "x" * 2000 + '"},\n{"b":2}]'
    assert read(values.read_records, data, 20, chunk=7) == [b'{"a":1}', 2, b'{"b":2}']


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ('[{"a":1},{"b"', "cut off, .* after element 1"),
        ('[{"a":1},{"b":2},{}]\n[]', "more follows"),
    ],
)
def test_the_error_for_a_broken_array_names_the_cause(data, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(values.read_records, data, 10, chunk=4)


@pytest.mark.parametrize("rest", ["\nDone in 2s\n", "200", '[{"a":3}]'])
def test_an_array_followed_by_other_text_is_refused(rest):
    with pytest.raises(InvalidInput, match="more follows"):
        read(values.read_records, '[{"a":1},{"a":2}]' + rest, 100)


@given(st.text('{}[]",:\\\n\r a1;\0', max_size=30), chunk_sizes)
def test_any_input_is_read_or_refused(text, chunk):
    for reader, *arguments in (
        (values.read_records, 12),
        (lines.read_records, 12),
        (TableReader(TableOptions(), [], lambda *note: None).read_records,),
    ):
        try:
            found = read(reader, text, *arguments, chunk=chunk)
        except InvalidInput as error:
            assert error.cause
        else:
            assert len(found) <= len(text)


def outcome(reader, text, **options):
    try:
        return read(reader, text, 40, **options)
    except InvalidInput:
        return "refused"


@given(st.lists(st.sampled_from([*'[]{},1 \n\r"', "[1]", "[{}]", "\r\n"]), max_size=9), chunk_sizes)
@example(["[{},{}]", "\n", "[{}]"], 1)
@example(["[1,2\n", "[3]\n"], 1)
def test_the_chunk_size_does_not_affect_the_messages(pieces, chunk):
    for reader in (values.read_records, lines.read_records):
        text = "".join(pieces)
        slow, fast = outcome(reader, text, chunk=chunk), outcome(reader, text)
        assert [each for each in slow if not isinstance(each, int)] == [
            each for each in fast if not isinstance(each, int)
        ]


def test_an_element_over_the_limit_is_refused_before_its_end_is_read():
    file = Trickle(b'[{"a":1},{"b":"' + b"x" * 100_000, 100, 0)
    errors = (
        data
        for batch in values.read_records(InputStream(file), 1000)
        for *_, data in batch
        if isinstance(data, InvalidInput)
    )
    assert "longer than" in next(errors).cause and file.tell() < 3000
