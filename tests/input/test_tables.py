"""A CSV file is read as its author meant, or refused with an error that names a line and a flag."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qctl import InvalidInput
from qctl.input.table.options import TableOptions
from qctl.input.table.reader import TableReader
from tests.support.reading import records


def table(data, field=None, notes=None, chunk=1 << 18, encoding=None, **options):
    """Return the parsed rows. Raise InvalidInput at the first bad row, as `publish` does."""
    notes = {} if notes is None else notes
    reader = TableReader(
        TableOptions(**options), [field] if field else [], notes.__setitem__
    ).read_records
    found = records(reader, data, chunk=chunk, encoding=encoding)
    for line, _, fault in found:
        if isinstance(fault, InvalidInput):
            raise InvalidInput(f"line {line}: {fault.cause}", fault.hint)
    return [json.loads(data) for *_, data in found]


def column(name, *values):
    return [{name: value} for value in values]


@given(
    st.lists(st.tuples(*[st.text('a1,;\t"\n é', max_size=5)] * 2), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.integers(1, 20),
    st.sampled_from([[], [["Report"]], [["Report", "", ""], ["", "", ""]], [["A, b; c"], []]]),
)
def test_a_table_is_the_same_for_any_separator_line_ending_encoding_or_title(
    rows, separator, ending, codec, chunk, title
):
    rows = [[str(n), *row] for n, row in enumerate(rows)]
    saved = [*title, ["id", "to", "note"], rows[0], [], *rows[1:]]
    text = ""
    for row in saved:
        csv.writer(line := io.StringIO(), delimiter=separator).writerow(row)
        text += line.getvalue().removesuffix("\r\n") + ending
    expected = [dict(zip(["id", "to", "note"], row, strict=True)) for row in rows]
    assert table(text.encode(codec), "id", chunk=chunk) == expected


@pytest.mark.parametrize(
    "data",
    [
        "id,name\n1,ada\n2,bob\n",
        "id,name\n\n1,ada\n2,bob\n\n,\n",
        "id,name\r\r\n1,ada\r\r\n2,bob\r\r\n",
        "id, name\n1, ada\n2, bob",
        "id,name,,\n1,ada,,\n2,bob\n",
        ",id,name\n,1,ada\n,2,bob\n",
        "sep=|\nid|name\n1|ada\n2|bob\n",
        '#TYPE System.Object\r\n"id","name"\r\n"1","ada"\r\n"2","bob"\r\n',
        "# exported by admin\nid,name\n1,ada\n2,bob\n",
        "Customers\nAs of today\nid;name\n1;ada\n2;bob\n",
        "Customers, all\nid\tname\n1\tada\n2\tbob\n",
        "Made on,today,by me\n\nid,name\n1,ada\n2,bob\n",
        "Account:;DE1\n\nFrom:;1.12.\nTo:;2.12.\n\nid;name\n1;ada\n2;bob\n",
        "id,name\n1,ada\nID,Name\n2,bob\n",
        "id,name\n1,ada,\n2,bob,\n",
        '"From:";"1,5"\n\n"id";"name";""\n"1";"ada";""\n"2";"bob";""\n',
        "id,name\n1,ada\n\ufeffid,name\n2,bob\n",
    ],
)
@pytest.mark.parametrize("chunk", [1, 1 << 18])
def test_titles_blank_rows_and_repeated_headers_of_common_exports_are_ignored(data, chunk):
    assert table(data, chunk=chunk) == [{"id": "1", "name": "ada"}, {"id": "2", "name": "bob"}]


@pytest.mark.parametrize(
    ("data", "rows"),
    [
        ("word\nhouse\nword\ntree\n", column("word", "house", "word", "tree")),
        ("word\nhouse\ntotal\n", column("word", "house", "total")),
        ('#TYPE System.Object\n"Name"\n"a"\n', column("Name", "a")),
        ("email\na@x.org\nemail\nb@y.org\n", column("email", "a@x.org", "b@y.org")),
        ("name\nAnn\n\ufeffname\nBob\n", column("name", "Ann", "Bob")),
        ('to\n"Lee, Jo"\nAl\n', column("to", "Lee, Jo", "Al")),
        ("name;price\nada;1,5\n", [{"name": "ada", "price": "1,5"}]),
        ('id;note\n1;"a, b\nc, d\ne, f"\n', [{"id": "1", "note": "a, b\nc, d\ne, f"}]),
        ('id,size\n1,5" disk\n', [{"id": "1", "size": '5" disk'}]),
        (",city\nAda,London\n", [{"": "Ada", "city": "London"}]),
        ("Staff,,\nname,town,job\nAnn,Linz,x\n", [{"name": "Ann", "town": "Linz", "job": "x"}]),
    ],
)
def test_an_unusual_but_unambiguous_table_is_read_without_flags(data, rows):
    assert table(data) == rows


@pytest.mark.parametrize(
    "row", ["Total,FR,", "Total,FR,5", "Allianz,,5", ",IT,5", "Eni,,", "Eni,n/a,n/a", "Eni,,5"]
)
@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_row_that_only_resembles_a_total_or_a_note_is_data_in_any_position(row, place):
    lines = ["Shell,UK,3", "Aral,DE,4"]
    lines.insert(place, row)
    found = table("\n".join(["name,land,sites", *lines]))
    assert [",".join(each.values()) for each in found] == lines


def test_only_the_last_rows_can_be_totals():
    assert [row["id"] for row in table("id,owes\n1,2\nTotal,2\n3,4\n")] == ["1", "Total", "3"]


# Each case is a file, its ambiguous line, the option that resolves the ambiguity, the option's
# value, and the last row that is read with that option.
AMBIGUOUS_FILES = [
    ('id,name,town\n1,Ann,Linz\n2,"Red" Roe,Graz\n', 3, "no_quotes", True, '2|"Red" Roe|Graz'),
    ('id\tto\n1\t"open\n2\tb\n', 2, "no_quotes", True, "2|b"),
    ("address\nMain St,Berlin\nHigh St,Leeds\n", 1, "header_line", 1, "High St,Leeds"),
    ("address\n\nMain St,Berlin\nHigh St,Leeds\n", 1, "header_line", 1, "High St,Leeds"),
    ("name\nAda\nLee, Jo\nBob\n", 1, "header_line", 1, "Bob"),
    ("price\n1,5\n2,5\n", 1, "header_line", 1, "2,5"),
    ("Staff\nname,town\nAnn,Linz\n", 2, "header_line", 2, "Ann|Linz"),
    ("name,\nAda,vip\nBob,\n", 1, "header_line", 1, "Bob"),
    ("All, today\nid,to\n1,a\n", 2, "header_line", 2, "1|a"),
    ("Users\n\nemail\na@x.org\n", 3, "header_line", 3, "a@x.org"),
    ("Users\n\nname\nAnn\nBob\n", 3, "header_line", 3, "Bob"),
    ("Bank,ACME\nAccount,12\n\nday,to,sum\n1.12.,a,3\n", 4, "header_line", 4, "1.12.|a|3"),
    ("land,2024,2025\nFR,1,2\n", 1, "header_line", 1, "FR|1|2"),
    ("ann@example.org\nbob@example.org\n", 1, "columns", ("email",), "bob@example.org"),
    ("1,ada\n2,bob\n", 1, "columns", ("id", "to"), "2|bob"),
    ("Ann,2026-01-31\nBob,2026-02-01\n", 1, "columns", ("to", "on"), "Bob|2026-02-01"),
    ("Ann,Linz\nBob,Linz\n", 1, "columns", ("to", "town"), "Bob|Linz"),
    ("INV-1\nINV-22\n", 1, "columns", ("id",), "INV-22"),
    ("a.jpg\nb.png\n", 1, "columns", ("file",), "b.png"),
    ("https://a.org/x,y\n", 1, "columns", ("url",), "https://a.org/x,y"),
    ("a,b;c\n1,2;3\n", 1, "separator", "semicolon", "1,2|3"),
    ("id|to\n1|a\n", 1, "separator", "|", "1|a"),
    ("id,to,owes\n,,EUR\n1,ada,2\n2,bob,3\n", 2, "skip_first", 1, "2|bob|3"),
    ("name,town\n----,----\nAnn,Linz\n", 2, "skip_first", 1, "Ann|Linz"),
    ("id,to,owes\n1,ada,2\nTotal,,2\n", 3, "skip_last", 1, "1|ada|2"),
    ("id,to,owes\n1,ada,2\nTotal,,2\n", 3, "skip_last", 0, "Total||2"),
    ("to,owes\nada,2\nSum:,2\n", 3, "skip_last", 1, "ada|2"),
    ("id,to,owes\n1,ada,2\nSomme,,2\n", 3, "skip_last", 1, "1|ada|2"),
    ("id,to,owes\n1,ada,2\n,,2\n\nMade by me,,\n", 3, "skip_last", 2, "1|ada|2"),
    ("to,owes\nada,2\nNet total (EUR),2\n", 3, "skip_last", 1, "ada|2"),
    ("to,owes\nada,2\nGesamtsumme,2\n", 3, "skip_last", 1, "ada|2"),
    ("to,owes\nada,2\nSubtotal,2\nVAT 20%,1\nTotal,3\nNet,\n", 3, "skip_last", 4, "ada|2"),
    ("to,owes,n\nada,2,1\n,,\nConfidential,,\nBy Ann,,\n", 4, "skip_last", 2, "ada|2|1"),
    ("to,owes,n\nada,2,1\nSource: CRM,,\n", 3, "skip_last", 1, "ada|2|1"),
    ("Account,Main\nBalance,14\n\nday,sum\n1.12.,3\n", 4, "header_line", 4, "1.12.|3"),
    ("Ann,,Linz\nBob,34,Wien\n", 1, "columns", ("to", "age", "town"), "Bob|34|Wien"),
    ("cus_Nffr2Hib\ncus_Ab3V2Hic\ncus_4Qw2Hidx\n", 1, "columns", ("id",), "cus_4Qw2Hidx"),
    ("id\n1\n2\n(2 rows)\n", 4, "skip_last", 1, "2"),
    ("id,to\n1,ada\nExported today\n", 3, "skip_last", 1, "1|ada"),
    (b"id,to\n1,Zo\xeb\n", 2, "encoding", "cp1252", "1|Zoë"),
    (b"id,pr\xe9nom\n1,a\n", 1, "encoding", "cp1252", "1|a"),
]


@pytest.mark.parametrize(("data", "line", "option", "value", "last_row"), AMBIGUOUS_FILES)
def test_the_error_for_an_ambiguity_names_its_line_and_the_flag_that_resolves_it(
    data, line, option, value, last_row
):
    with pytest.raises(InvalidInput, match=rf"line {line}\b.*--{option.replace('_', '-')}"):
        table(data)
    assert "|".join(table(data, **{option: value})[-1].values()) == last_row


def test_each_flag_resolves_only_its_own_ambiguity():
    data = "Report\nid,to,owes\n,,EUR\n1,ada,2\n2,bob,3\nTotal,,5\n"
    for given_so_far, next_flag in (({}, "--skip-first"), ({"skip_first": 1}, "--skip-last")):
        with pytest.raises(InvalidInput, match=next_flag):
            table(data, header_line=2, **given_so_far)
    notes = {}
    assert len(table(data, notes=notes, header_line=2, skip_first=1, skip_last=1)) == 2
    assert list(notes) == [3, 6]


@given(st.lists(st.lists(st.sampled_from(["a", "b", "7", "Total", "", "a@b.c"]), max_size=3)))
def test_no_row_with_data_is_dropped_without_a_note(rows):
    notes, filled = {}, [row for row in rows if any(row)]
    try:
        found = table("".join(",".join(row) + "\n" for row in rows), notes=notes)
    except InvalidInput as error:
        assert "line" in error.cause
    else:
        has_silent_header = not any("taken as the header" in note for note in notes.values())
        silent_headers = 1 if filled and has_silent_header else 0
        assert len(found) + len(notes) + silent_headers == len(filled)


def test_a_guessed_header_is_reported_in_a_note_unless_an_option_confirms_it():
    for options, count in (({}, 1), ({"header_line": 1}, 0), ({"field": "Ann"}, 0)):
        table("Ann,Linz\nBob,Graz\n", notes=(notes := {}), **options)
        assert list(notes.values()) == ["taken as the header: Ann, Linz"] * count


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ('id,"to\n1,a\n', "line 1: a quote is never closed"),
        ("to,n\nAnn,1\nn,to\n2,Bob\n", "line 3: .* another order"),
        ("id,id\n1,2\n", "two columns named id"),
        ('{"a":1,"b":2}\n', "JSON, not CSV"),
        ("id,to\n1,a\n2,b\0\n", "NUL"),
    ],
)
def test_the_error_for_a_malformed_table_names_the_cause(data, cause):
    with pytest.raises(InvalidInput, match=cause):
        table(data)


def test_a_bad_row_does_not_affect_the_other_rows():
    reader = TableReader(TableOptions(), [], lambda *note: None).read_records
    found = records(reader, b"id,to\n1\n2,\xe9\n3,c,d\n4,e\n5,f\n")
    assert [line for line, _, data in found if isinstance(data, InvalidInput)] == [2, 3, 4]
    assert found[3][2] == b'{"id":"4","to":"e"}'


def test_two_columns_without_a_name_are_never_merged():
    data = "id,,\n1,a,\n2,,b\n"
    with pytest.raises(InvalidInput, match=r"line 3: .*--columns .*--skip-first 1"):
        table(data, header_line=1)
    assert table(data, columns=("id", "x", "y"), skip_first=1)[1] == {"id": "2", "x": "", "y": "b"}


def test_an_encoding_that_the_byte_order_mark_contradicts_is_refused():
    with pytest.raises(InvalidInput, match="marked as UTF-8"):
        table("id,to\n1,Zoë\n".encode("utf-8-sig"), encoding="cp1252")
