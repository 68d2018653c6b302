import csv
import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qctl import InvalidInput
from qctl.input import lines, values
from qctl.input.stream import Stream
from qctl.input.tables import Table


class Trickle(io.BytesIO):
    """Gives its start at once, as a file does, and then a few bytes a read."""

    def __init__(self, data, chunk, start):
        super().__init__(data)
        self.sizes = [chunk, start or chunk]

    def read1(self, size):
        return super().read1(self.sizes[self.tell() == 0])


def read(reader, data, *arguments, chunk=1 << 18, start=0):
    """Each record's bytes or, in place of a bad one, its line."""
    stream = Stream(Trickle(data.encode() if isinstance(data, str) else data, chunk, start))
    found = [record for some in reader(stream, *arguments) for record in some]
    return [data if isinstance(data, bytes) else line for line, _, data in found]


def table(data, separator=None, header_line=None, id_column=None, **options):
    reader = Table(
        separator, header_line, [id_column] * bool(id_column), lambda *title: None
    ).records
    return [json.loads(r) if isinstance(r, bytes) else r for r in read(reader, data, **options)]


endings = st.sampled_from(["\n", "\r\n", "\r"])
marked = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"])
chunks = st.integers(1, 20)
texts = st.text('a{]",\\é😀\u010a\n ', max_size=6)
containers = st.recursive(
    st.lists(texts | st.integers(), max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=4,
)


@given(
    st.lists(st.text("a{é😀\u010a", min_size=1, max_size=9), min_size=1, max_size=6),
    *(endings, st.booleans(), marked, chunks, st.booleans()),
)
def test_lines_are_the_same_however_they_are_saved(texts, ending, final, codec, chunk, packed):
    data = (ending.join(texts) + ending * final).encode(codec)
    found = read(lines.records, gzip.compress(data) if packed else data, 100, chunk=chunk)
    assert found == [text.encode() for text in texts]


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_wide_text_needs_no_mark(codec):
    assert read(lines.records, "名前\nada\n".encode(codec), 100) == ["名前".encode(), b"ada"]


def test_a_cr_within_lines_of_text_stays():
    assert read(lines.records, b"a\rb\nc\n", 100) == [b"a\rb", b"c"]


@pytest.mark.parametrize("chunk", [1, 3, 5, 100])
def test_a_long_line_is_bad_once_and_the_next_is_whole(chunk):
    data = b"12345\r\n123456\n" + b"x" * 30 + b"\nok\n1234567"
    assert read(lines.records, data, 5, chunk=chunk) == [b"12345", 2, 3, b"ok", 5]


@given(st.lists(containers, max_size=5), st.sampled_from([None, 0, 2]), endings, marked, chunks)
def test_values_and_elements_keep_their_exact_bytes(items, indent, ending, codec, chunk):
    parts = [json.dumps(i, indent=indent, ensure_ascii=False).replace("\n", ending) for i in items]
    expected, space = [part.encode() for part in parts], "" if indent is None else ending
    array = f"{space}[{space}{f',{space}'.join(parts)}{space}]{space}"
    assert read(values.records, array.encode(codec), 10_000, chunk=chunk) == expected
    if len(items) > 1:
        data = ending.join(parts).encode(codec)
        assert read(values.records, data, 10_000, chunk=chunk) == expected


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
def test_a_broken_value_costs_no_other_and_leaves_no_pieces(data, expected):
    assert read(values.records, data, 1000) == expected


def test_an_array_too_large_for_a_message_is_split_and_a_long_element_is_bad():
    data = '[{"a":1},\n{"long":"' + "x" * 2000 + '"},\n{"b":2}]'
    assert read(values.records, data, 20, chunk=7) == [b'{"a":1}', 2, b'{"b":2}']


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ('[{"a":1},{"b"', "cut off, .* after element 1"),
        ('[{"a":1},{"b":2},{}]\n[]', "more follows"),
    ],
)
def test_what_is_wrong_with_an_array_is_named(data, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(values.records, data, 10, chunk=4)


@given(
    st.lists(st.tuples(*[st.text('a1,;\t"\n é', max_size=5)] * 2), min_size=1, max_size=4),
    *(st.sampled_from(",;\t"), endings, marked, chunks),
    st.sampled_from([[], [["Report"]], [["Report", "", ""], ["", "", ""]], [["A, b; c"], []]]),
)
def test_a_table_is_the_same_however_it_is_saved(rows, separator, ending, codec, chunk, title):
    rows = [[f"r{n}", *row] for n, row in enumerate(rows)]
    saved = [*title, ["id", "to", "note"], rows[0], [], *rows[1:]]
    text = ""
    for row in saved:
        csv.writer(line := io.StringIO(), delimiter=separator).writerow(row)
        text += line.getvalue().removesuffix("\r\n") + ending
    expected = [dict(zip(["id", "to", "note"], row, strict=True)) for row in rows]
    assert table(text.encode(codec), id_column="id", chunk=chunk) == expected


@pytest.mark.parametrize(
    "data",
    [
        "id,name\n1,ada\n2,bob\n",
        "id,name\n\n1,ada\n2,bob\n\n,\n",
        "id, name\n1, ada\n2, bob",
        "id,name,,\n1,ada,,\n2,bob\n",
        ",id,name\n,1,ada\n,2,bob\n",
        "sep=|\nid|name\n1|ada\n2|bob\n",
        "Customers\nAs of today\nid;name\n1;ada\n2;bob\n",
        "Customers, all\nid\tname\n1\tada\n2\tbob\n",
        "Made on,today,by me\n\nid,name\n1,ada\n2,bob\n",
        "id,name\n1,ada,\n2,bob,\n",
        '"From:";"1,5"\n\n"id";"name";""\n"1";"ada";""\n"2";"bob";""\n',
        "id,name\n1,ada\n\ufeffid,name\n2,bob\n",
    ],
)
def test_tables_as_people_save_them(data):
    assert table(data) == [{"id": "1", "name": "ada"}, {"id": "2", "name": "bob"}]


def test_an_index_without_a_name_and_a_summary_that_is_longer_than_the_table():
    assert table(",city\nAda,London\nBob,Paris\n")[0] == {"": "Ada", "city": "London"}
    summary = "Account:;DE1\n\nFrom:;1.12.\nTo:;2.12.\nSum:;3\n\n"
    assert table(summary + "day;to;sum\n1.12.;a;3\n") == [{"day": "1.12.", "to": "a", "sum": "3"}]


@pytest.mark.parametrize("rest", ["\nDone in 2s\n", "200", '[{"a":3}]'])
def test_an_array_with_something_else_after_it_is_no_message(rest):
    with pytest.raises(InvalidInput, match="more follows"):
        read(values.records, '[{"a":1},{"a":2}]' + rest, 100)


def test_one_column_and_decimal_commas():
    assert table("email\na@x\nb@y\n") == [{"email": "a@x"}, {"email": "b@y"}]
    assert table("name;price\nada;1,5\n") == [{"name": "ada", "price": "1,5"}]


@pytest.mark.parametrize(
    ("data", "flag", "settled", "first"),
    [
        ("a,b;c\n1,2;3\n", "--separator", {"separator": ";"}, {"a,b": "1,2", "c": "3"}),
        ("id|to\n1|a\n", "--separator", {"separator": "|"}, {"id": "1", "to": "a"}),
        ("name,\nAda,vip\nBob,\n", "--header-line", {"header_line": 1}, {"name": "Ada", "": "vip"}),
        ("to\nLee, Jo\nDoe, Al\n", "--separator", {"separator": "tab"}, {"to": "Lee, Jo"}),
        ("1,ada\n2,bob\n", "--header-line", {"header_line": 1}, {"1": "2", "ada": "bob"}),
        ("id,to\na,b,c\nd,e,f\n", "--header-line", {"header_line": 1}, 2),
        ("All, today\nid,to\n1,a\n", "--header-line", {"header_line": 2}, {"id": "1", "to": "a"}),
        ("Users\n\nemail\na@x\n", "--header-line", {"header_line": 3}, {"email": "a@x"}),
    ],
)
def test_what_is_ambiguous_names_the_flag_that_settles_it(data, flag, settled, first):
    with pytest.raises(InvalidInput, match=f"ambiguous: .*{flag}"):
        table(data)
    assert table(data, **settled)[0] == first


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ('id,to\n1,"open\n2,b\n', "line 2: a quote is never closed"),
        ("id,id\n1,2\n", "two columns named id"),
        ('{"a":1,"b":2}\n', "JSON, not CSV"),
        (b"id,n\xe9\n1,2\n", "not valid UTF-8"),
    ],
)
def test_what_is_no_table_is_named(data, cause):
    with pytest.raises(InvalidInput, match=cause):
        table(data)


def test_units_and_totals_are_bad_rows_unless_the_header_is_given():
    data = "id,to,owes\n,,EUR\n1,ada,2\n2,bob,3\nTotal,,5\n"
    assert [row for row in table(data) if isinstance(row, int)] == [2, 5]
    assert [row["id"] for row in table(data, header_line=1)] == ["", "1", "2", "Total"]
    assert table("name,land\nTotal,FR\nShell,UK\n")[0] == {"name": "Total", "land": "FR"}


def test_a_bad_row_costs_no_other():
    assert table(b"id,to\n1\n2,\xe9\n3,c,d\n4,e\n5,f\n")[:4] == [2, 3, 4, {"id": "4", "to": "e"}]


@given(st.text('{}[]",:\\\n\r a1;\0', max_size=30), chunks)
def test_any_input_is_read_or_refused(text, chunk):
    for reader, *arguments in (
        (values.records, 12),
        (lines.records, 12),
        (Table(None, None, [], lambda *title: None).records,),
    ):
        try:
            found = read(reader, text, *arguments, chunk=chunk)
        except InvalidInput as error:
            assert error.cause
        else:
            assert len(found) <= len(text)
