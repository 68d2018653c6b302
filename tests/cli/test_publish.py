import codecs
import signal
import subprocess

import pytest

from qctl.testing.sandbox import wait_until

LINES = ['{"id":1,"to":"é"}', '{"id":"b","n":1.10}', '{"id":12345678901234567890}']
CLEAN = "\n".join(LINES) + "\n"


def tally(enqueued=0, existing=0, conflict=0, invalid=0, *, last_line):
    return {"queue": "jobs", **locals()}


def test_enqueued_existing_conflict(rig):
    for payload, status, code in (("x", "enqueued", 0), ("x", "existing", 0), ("y", "conflict", 4)):
        result = rig.run("publish", payload, "--id", "a", code=code)
        assert result.record == {"status": status, "queue": "jobs", "id": "a"}
    assert "Nothing was changed" in result.err


def test_the_payload_is_the_argument_a_file_or_stdin(solo, tmp_path):
    (tmp_path / "payload").write_bytes(b"\xff\n")
    assert solo.qctl("publish", "jobs", b"\xff\n", "--id", "a").out == "enqueued a\n"
    assert (
        solo.qctl("publish", "jobs", "-f", tmp_path / "payload", "--id", "a").out == "existing a\n"
    )
    assert solo.qctl("publish", "jobs", "--id", "a", stdin=b"\xff\n").out == "existing a\n"


def test_an_id_from_content_ignores_the_layout(solo):
    first = solo.run("publish", '{"a":1,"b":2}', "--id-from-content").record
    again = solo.run("publish", "--id-from-content", stdin='{"b": 2, "a": 1}\n'.encode("utf-16"))
    assert again.record == first | {"status": "existing"}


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
        (["--lines", "--id", "a"], "--id-field"),
        (["--lines", "--id-prefix", "p"], "--id-prefix needs"),
    ],
)
def test_bad_input_is_named_and_stores_nothing(solo, arguments, cause):
    assert cause in solo.run("publish", *arguments, code=2).err
    assert not solo.queue.inspect().exists


def test_lines_can_be_run_again(rig):
    arguments = ("--lines", "--id-field", "id", "--id-prefix", "night-")
    assert rig.run("publish", *arguments, stdin=CLEAN).record == tally(3, last_line=3)
    assert rig.run("publish", *arguments, stdin=CLEAN).record == tally(existing=3, last_line=3)
    assert rig.ids() == ["night-1", "night-b", "night-12345678901234567890"]


SAVED = {
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "utf-8 mark": CLEAN.encode("utf-8-sig"),
    "marks from cat": b"".join(f"{line}\n".encode("utf-8-sig") for line in LINES),
    "utf-16 crlf": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    "utf-16 unmarked": CLEAN.encode("utf-16-le"),
    "blank lines": ("\n" + CLEAN.replace("\n", "\n \t\r\n\n")).encode(),
    "no final newline": CLEAN.strip().encode(),
}


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_lines_as_people_save_them(solo, data):
    solo.run("publish", "--lines", "--id-field", "id", stdin=data)
    assert [claim.payload.decode() for claim in solo.consume()] == LINES


@pytest.mark.parametrize("flags", [[], ["--keep-going"]])
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ('[{"a":1},{"a":2}]\n', "JSON array"),
        ('[\n  {"a":1},\n  {"a":2}\n]\n', "JSON array"),
        ('{\n  "a": 1\n}\n', "pretty-printed"),
        ("id,name\n1,ada\n", "CSV"),
        ('{"a":1}\r{"a":2}\r', "CR alone"),
    ],
)
def test_another_format_is_named(solo, data, cause, flags):
    assert cause in solo.run("publish", "--lines", *flags, stdin=data, code=2).err
    assert solo.counts() == {}


def test_a_bad_line_stops_with_all_before_it_published(rig):
    data = "".join(f'{{"n":{n}}}\n' for n in range(1500)) + "{oops}\n{}\n"
    result = rig.run("publish", "--lines", stdin=data, code=2)
    assert result.record == tally(1500, invalid=1, last_line=1500)
    assert "line 1501" in result.err
    assert rig.counts() == {"pending": 1500}


def test_keep_going_and_conflicts_are_named_and_passed(solo):
    data = '{"u":{"id":1}}\n{"u":{"id":1},"x":2}\n{"u":{}}\n{"u":{"id":2}}\n'
    result = solo.run(
        "publish", "--lines", "--id-field", "u.id", "--keep-going", stdin=data, code=2
    )
    assert result.record == tally(2, conflict=1, invalid=1, last_line=4)
    assert "line 2: conflict" in result.err and "line 3: it has no field u.id" in result.err
    solo.run("publish", "--lines", "--id-field", "u.id", stdin='{"u":{"id":2},"x":1}', code=4)


def test_raw_lines_are_text(solo):
    solo.run("publish", "--lines", "--raw", stdin=b"a,b\r\n\n{not json\n\xff")
    assert [claim.payload for claim in solo.consume()] == [b"a,b", b"{not json", b"\xff"]


def test_lines_are_sent_when_the_input_pauses(solo):
    tail = solo.start("publish", "jobs", "--lines", stdin=subprocess.PIPE, bufsize=0)
    for count in (1, 2):
        tail.process.stdin.write(b"{}\n")
        wait_until(lambda count=count: solo.counts() == {"pending": count}, "the line")
    tail.process.stdin.close()
    tail.wait()


@pytest.mark.parametrize("flags", [[], ["--lines"]])
def test_endless_input_is_refused_in_bounded_memory(solo, flags):
    with open("/dev/zero", "rb") as endless:
        result = solo.run("publish", *flags, stdin=endless, code=2, measure=True)
    assert "16 MiB" in result.err
    assert result.peak_mb < 100


def test_long_work_shows_a_progress_bar_on_a_terminal(solo):
    terminal = solo.terminal("publish", "jobs", "--lines", stdin=subprocess.PIPE)

    def shows_the_bar():
        terminal.process.stdin.write(b"{}\n")
        terminal.process.stdin.flush()
        return "publishing" in terminal.read()

    wait_until(shows_the_bar, "the bar")
    terminal.process.stdin.close()
    assert "enqueued" in terminal.wait()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_with_the_line_to_resume_from(solo, number):
    tail = solo.start("publish", "jobs", "--lines", stdin=subprocess.PIPE, bufsize=0)
    tail.process.stdin.write(b"{}\n{}\n")
    wait_until(lambda: solo.counts() == {"pending": 2}, "the lines")
    tail.signal(number)
    tail.wait(128 + number)
    assert "last line" in tail.out
