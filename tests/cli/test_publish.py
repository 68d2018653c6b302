import codecs
import gzip
import io
import signal
import subprocess
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from qctl import InvalidInput
from qctl.testing.sandbox import wait_until

LINES = ['{"id":1,"to":"é"}', '{"id":"b","n":1.10}', '{"id":12345678901234567890}']
JSON_LINES = "\n".join(LINES) + "\n"


def publish_counts(enqueued=0, existing=0, conflict=0, invalid=0, *, last_line):
    return {"queue": "jobs", **locals()}


def test_a_repeated_id_is_existing_with_the_same_payload_and_a_conflict_with_another(rig):
    for payload, status, code in (("x", "enqueued", 0), ("x", "existing", 0), ("y", "conflict", 4)):
        result = rig.run("publish", payload, "--id", "a", code=code)
        state = {} if status == "enqueued" else {"state": "pending"}
        assert result.record == {"status": status, "queue": "jobs", "id": "a", **state}
    assert "Nothing was changed" in result.err


def test_the_payload_is_the_argument_a_file_or_stdin(solo, tmp_path):
    (tmp_path / "payload").write_bytes(b"\xff\n")
    assert solo.qctl("publish", "jobs", b"\xff\n", "--id", "a").out == "enqueued a\n"
    assert (
        solo.qctl("publish", "jobs", "-f", tmp_path / "payload", "--id", "a").out == "existing a\n"
    )
    assert solo.qctl("publish", "jobs", "--id", "a", stdin=b"\xff\n").out == "existing a\n"


def test_an_id_from_content_ignores_json_formatting_and_encoding(solo):
    first = solo.run("publish", '{"a":1,"b":2}', "--id-from-content").record
    again = solo.run("publish", "--id-from-content", stdin='{"b": 2, "a": 1}\n'.encode("utf-16"))
    assert again.record == first | {"status": "existing", "state": "pending"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([""], "payload is empty"),
        (["x", "--id", ""], "id is empty"),
        (['{"a":}'], "line 1, column 6"),
        (["-f", "/no/such/file"], "cannot read /no/such/file"),
        (["x", "-f", "-"], "not both"),
        (["x", "--id", "a", "--id-from-content"], "one source of ids"),
        (["x", "--delay", "soon"], "not a duration"),
        (["x", "--delay", "1798210000"], "57 years"),
        (["x", "--at", "5m"], "use --delay"),
        (["x", "--at", "1798210000"], "@1798210000"),
        (["x", "--at", "2030-01-01", "--delay", "1s"], "either"),
        (["x", "--at", "03/04/2030"], "4 March or 3 April"),
        (["x", "--id", "a", "--id", "b"], "--id is given more than once"),
        (["--id", "-"], "give the payload as an argument"),
        (["--lines", "-0"], "-0 needs --raw"),
        (["--csv", "--raw"], "does not go with --raw"),
        (["--lines", "--separator", ";"], "need --csv"),
        (["--lines", "--id", "a"], "--id-field"),
        (["--lines", "--id-prefix", "p"], "--id-prefix needs"),
    ],
)
def test_bad_input_is_explained_and_stores_nothing(solo, arguments, cause):
    assert cause in solo.run("publish", *arguments, code=2).err
    assert not solo.queue.inspect().exists


def test_publishing_the_same_lines_with_ids_again_enqueues_nothing(rig):
    arguments = ("--lines", "--id-field", "id", "--id-prefix", "night-")
    assert rig.run("publish", *arguments, stdin=JSON_LINES).record == publish_counts(3, last_line=3)
    assert rig.run("publish", *arguments, stdin=JSON_LINES).record == publish_counts(
        existing=3, last_line=3
    )
    assert rig.ids() == ["night-1", "night-b", "night-12345678901234567890"]


FILE_VARIANTS = {
    "crlf": JSON_LINES.replace("\n", "\r\n").encode(),
    "utf-8 bom": JSON_LINES.encode("utf-8-sig"),
    "a bom on each line": b"".join(f"{line}\n".encode("utf-8-sig") for line in LINES),
    "utf-16 crlf": JSON_LINES.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": codecs.BOM_UTF16_BE + JSON_LINES.encode("utf-16-be"),
    "utf-16 without bom": JSON_LINES.encode("utf-16-le"),
    "blank lines": ("\n" + JSON_LINES.replace("\n", "\n \t\r\n\n")).encode(),
    "cr": JSON_LINES.replace("\n", "\r").encode(),
    "utf-16-be without bom": JSON_LINES.encode("utf-16-be"),
    "gzip": gzip.compress(JSON_LINES.encode()),
    "gzip, joined": b"".join(gzip.compress(f"{line}\n".encode()) for line in LINES),
    "gzip of utf-16": gzip.compress(JSON_LINES.encode("utf-16")),
    "array": f"[{','.join(LINES)}]".encode(),
    "array, a line each": ("[\r\n  " + ",\r\n  ".join(LINES) + "\r\n]\r\n").encode("utf-16-le"),
    "no final newline": JSON_LINES.strip().encode(),
}


@pytest.mark.parametrize("data", FILE_VARIANTS.values(), ids=FILE_VARIANTS)
def test_lines_are_read_in_common_encodings_line_endings_and_containers(solo, data):
    solo.run("publish", "--lines", "--id-field", "id", stdin=data)
    assert [claim.payload.decode() for claim in solo.consume()] == LINES


@pytest.mark.parametrize("flags", [[], ["--keep-going"]])
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("id,name\n1,ada\n", "CSV"),
        ("./a\0./new\nline\0", "-0"),
        ('["a","b"]', "element 1: it is not a JSON object"),
        ('{"type":"qctl-export","version":1}\n{"type":"end"}\n', "qctl import"),
        (b"PK\x03\x04....", "zip archive"),
        (gzip.compress(b'{"a":1}', mtime=0)[:-3], "gzip archive is cut off"),
    ],
)
def test_input_in_another_format_is_refused_and_the_error_names_the_format(
    solo, data, cause, flags
):
    assert cause in solo.run("publish", "--lines", *flags, stdin=data, code=2).err
    assert solo.counts() == {}


def test_a_bad_line_stops_the_command_after_all_earlier_lines_are_published(rig):
    data = "".join(f'{{"n":{n}}}\n' for n in range(1500)) + "{oops}\n{}\n"
    result = rig.run("publish", "--lines", stdin=data, code=2)
    assert result.record == publish_counts(1500, invalid=1, last_line=1500)
    assert "line 1501" in result.err
    assert rig.counts() == {"pending": 1500}


def test_keep_going_reports_and_skips_conflicts_and_invalid_lines(solo):
    data = '{"u":{"id":1}}\n{"u":{"id":1},"x":2}\n{"u":{}}\n{"u":{"id":2}}\n'
    result = solo.run(
        "publish", "--lines", "--id-field", "u.id", "--keep-going", stdin=data, code=2
    )
    assert result.record == publish_counts(2, conflict=1, invalid=1, last_line=4)
    assert "line 2: conflict" in result.err and "line 3: it has no field u.id" in result.err
    solo.run("publish", "--lines", "--id-field", "u.id", stdin='{"u":{"id":2},"x":1}', code=4)


def test_raw_lines_are_text(solo):
    solo.run("publish", "--lines", "--raw", stdin=b"a,b\r\n\n{not json\n\xff")
    assert [claim.payload for claim in solo.consume()] == [b"a,b", b"{not json", b"\xff"]


def test_with_the_null_flag_only_a_nul_byte_ends_an_entry(solo):
    assert "-0" in solo.run("publish", "--lines", "--raw", stdin=b"a\nb\0c\0", code=2).err
    solo.run("publish", "--lines", "--raw", "-0", stdin=b"a\0b\0 \0x\r\ny\r\0\xff")
    assert [claim.payload for claim in solo.consume()] == [b"a", b"b", b" ", b"x\r\ny\r", b"\xff"]


def test_csv_rows_become_json_objects_of_strings_with_ids_from_a_column(rig):
    data = 'Customers;;\r\n;;\r\nuser.id;name;owes\r\n007;"Ada\r\nL.";1,5\r\n\r\n8;é;\r\n'
    arguments = ("--lines", "--csv", "--id-field", "user.id")
    result = rig.run("publish", *arguments, stdin=data.encode("utf-8-sig"))
    assert (result.record, "line 1: passed over" in result.err) == (
        publish_counts(2, last_line=7),
        True,
    )
    assert [(claim.id, claim.json()) for claim in rig.consume()] == [
        ("007", {"user.id": "007", "name": "Ada\r\nL.", "owes": "1,5"}),
        ("8", {"user.id": "8", "name": "é", "owes": ""}),
    ]


@pytest.mark.long
@pytest.mark.parametrize("form", ["array", "gzip", "csv"])
def test_a_large_file_streams_in_bounded_memory(own, tmp_path, form):
    own.redis.config_set("appendonly", "no")
    count, text = 2600, b"x" * 40_000
    open_file = partial(gzip.open, compresslevel=1) if form == "gzip" else open
    with open_file(tmp_path / "file", "wb") as file:
        file.write(b"id,text\n" if form == "csv" else b"[")
        for n in range(count):
            if form == "csv":
                row = b"a,%s\n"
            else:
                row = b'{"id":"a","text":"%s"}' + (b"]" if n == count - 1 else b",")
            file.write(row % text)
    flags = ["--lines", "--id-field", "id"]
    if form == "csv":
        flags.append("--csv")
    result = own.run("publish", *flags, "-f", tmp_path / "file", measure=True)
    assert (result.record["existing"], result.peak_mb < 100) == (count - 1, True)


def test_at_delays_a_message_until_that_time_on_the_servers_clock(rig):
    due = datetime(2040, 1, 2, 3, 4, 5, tzinfo=UTC)
    rig.run("publish", "x", "--id", "a", "--at", "Mon, 02 Jan 2040 04:04:05 +0100")
    rig.run("publish", "--lines", "--at", f"@{due.timestamp():.0f}", stdin="{}")
    rig.queue.publish("x", at=due)
    rig.queue.publish_many([("past", "x")], at=datetime(2020, 1, 1, tzinfo=UTC))
    assert ([m.due_at for m in rig.queue.messages("delayed")], rig.ids()) == ([due] * 3, ["past"])
    with pytest.raises(InvalidInput, match="time zone"):
        rig.queue.publish("x", at=datetime(2040, 1, 1))


def test_a_duration_that_looks_like_a_unix_time_is_refused_unless_it_has_a_unit(solo):
    (claim,) = solo.claimed("a")
    now = solo.now() // 1000
    for command in (
        ("release", claim.receipt, "--delay"),
        ("renew", claim.receipt, "--lease"),
        ("claim", "--lease"),
        ("drain", "--older-than"),
    ):
        assert "Unix time" in solo.run(*command, now, code=2).err
    with pytest.raises(InvalidInput, match="at="):
        solo.queue.publish("x", delay=now)
    solo.run("publish", "x", "--delay", "20000d")
    solo.queue.publish("x", delay=timedelta(days=20000))
    assert solo.counts() == {"claimed": 1, "delayed": 2}


def test_lines_are_sent_when_the_input_pauses(solo):
    publisher = solo.start("publish", "jobs", "--lines", stdin=subprocess.PIPE, bufsize=0)
    for count in (1, 2):
        publisher.process.stdin.write(b"{}\n")
        wait_until(lambda count=count: solo.counts() == {"pending": count}, "the line")
    publisher.process.stdin.close()
    publisher.wait()


@pytest.mark.parametrize("flags", [[], ["--lines"]])
def test_endless_input_is_refused_in_bounded_memory(solo, flags):
    with open("/dev/zero", "rb") as endless:
        result = solo.run("publish", *flags, stdin=endless, code=2, measure=True)
    assert "16 MiB" in result.err
    assert result.peak_mb < 100


def test_a_long_publish_shows_a_progress_bar_on_a_terminal(solo):
    terminal = solo.terminal("publish", "jobs", "--lines", stdin=subprocess.PIPE)

    def shows_the_bar():
        terminal.process.stdin.write(b"{}\n")
        terminal.process.stdin.flush()
        return "publishing" in terminal.read()

    wait_until(shows_the_bar, "the bar")
    terminal.process.stdin.close()
    assert "enqueued" in terminal.wait()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_publish_which_prints_the_line_to_resume_from(solo, signal_number):
    publisher = solo.start("publish", "jobs", "--lines", stdin=subprocess.PIPE, bufsize=0)
    publisher.process.stdin.write(b"{}\n{}\n")
    wait_until(lambda: solo.counts() == {"pending": 2}, "the lines")
    publisher.signal(signal_number)
    publisher.wait(128 + signal_number)
    assert "last line" in publisher.out


def test_an_id_field_of_zero_is_refused_and_not_treated_as_absent(solo):
    with pytest.raises(InvalidInput, match="strings"):
        solo.queue.publish_lines(io.BytesIO(b"[1]\n[2]\n"), id_field=0)


@pytest.mark.parametrize(
    ("data", "flags", "rows"),
    [
        (b'id,to\n1,Ann\n2,"Red" Roe\n', ["--no-quotes"], [["1", "Ann"], ["2", '"Red" Roe']]),
        (b"address\nMain St,Berlin\n", ["--header-line", 1], [["Main St,Berlin"]]),
        (b"a@x.org,1\nb@y.org,2\n", ["--columns", "to, n"], [["a@x.org", "1"], ["b@y.org", "2"]]),
        (b"id,n\n,kg\n1,2\n3,4\n", ["--skip-first", 1], [["1", "2"], ["3", "4"]]),
        (b"id,n\n1,2\nTotal,2\n", ["--skip-last", 1], [["1", "2"]]),
        (b"id,to\n1,Ann\n2,Zo\xeb\n", ["--encoding", "cp1252"], [["1", "Ann"], ["2", "Zoë"]]),
    ],
)
def test_an_ambiguous_csv_file_is_published_only_with_the_flag_that_the_error_suggests(
    rig, tmp_path, data, flags, rows
):
    (tmp_path / "table").write_bytes(data)
    arguments = "--csv", "-f", tmp_path / "table"
    assert flags[0] in rig.run("publish", *arguments, code=2).err
    assert rig.counts() == {}
    rig.run("publish", *arguments, *flags)
    assert [list(claim.json().values()) for claim in rig.consume()] == rows


def test_keep_going_skips_a_last_row_that_looks_like_a_total(solo):
    result = solo.run("publish", "--csv", "--keep-going", stdin="id,n\n1,2\nTotal,2\n", code=2)
    assert (result.record, "--skip-last 1" in result.err) == (
        publish_counts(1, invalid=1, last_line=3),
        True,
    )


@pytest.mark.parametrize(
    ("header", "row", "flags"),
    [(b"id,to\n", b"1,a\n", []), (b"word\n", b"a\n", ["--header-line", 1])],
)
def test_rows_are_sent_when_the_input_pauses(solo, header, row, flags):
    publisher = solo.start("publish", "jobs", "--csv", *flags, stdin=subprocess.PIPE, bufsize=0)
    publisher.process.stdin.write(header)
    for count in (1, 2):
        publisher.process.stdin.write(row)
        wait_until(lambda count=count: solo.counts() == {"pending": count}, "the row")


def test_an_encoding_applies_to_lines_to_one_payload_and_to_an_edit(solo):
    data, flags = '{"to":"Zoë"}'.encode("cp1252"), ("--encoding", "cp1252")
    assert "--encoding" in solo.run("publish", stdin=data, code=2).err
    assert "not a text encoding" in solo.run("publish", "--encoding", "hex", stdin=data, code=2).err
    solo.fill("a")
    solo.run("edit", "--id", "a", "-", *flags, stdin=data)
    solo.run("publish", *flags, stdin=data)
    solo.run("publish", "--lines", *flags, stdin=data)
    assert [claim.json() for claim in solo.consume()] == [{"to": "Zoë"}] * 3
