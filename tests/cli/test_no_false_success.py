"""No command silently truncates its output, guesses at input, or reports a false success."""

import stat
import subprocess

import pytest

from qctl import NotFound
from qctl.testing.sandbox import wait_until
from tests.support.rig import envelope


@pytest.mark.parametrize("method", ["pause", "resume", "drain", "reclaim"])
def test_the_library_does_not_act_on_a_queue_that_does_not_exist(rig, method):
    with pytest.raises(NotFound):
        getattr(rig.queue, method)()
    assert rig.client.queues() == []


def test_drain_continues_with_the_queues_that_exist(rig):
    rig.expired("a")
    assert rig.run("drain", "mial", code=3).record["reclaimed"] == 1
    rig.qctl("drain", "--match", "x*", code=3)
    rig.qctl("drain", "mial", "--strict", code=8)


def test_a_drain_that_runs_as_a_service_waits_for_its_queue(solo):
    sweeper = solo.start("drain", "jobs", "--every", "20ms")
    wait_until(lambda: "no queue named jobs" in sweeper.err, "the note")
    solo.expired("a")
    wait_until(lambda: "1 reclaimed" in sweeper.out, "the sweep")
    assert sweeper.err.count("no queue named") == 1


def test_a_listing_in_a_pipe_is_not_truncated(rig):
    rig.failed(list(map(str, range(120))))
    assert len(rig.qctl("inspect", "jobs", "--state", "failed").out.splitlines()) == 121
    surveyed = rig.qctl("--json", "survey", "--failed").records
    assert len([job for job in surveyed if job["prefix"] == rig.namespace]) == 120
    listed = rig.run("inspect", "--state", "failed").stdout
    assert rig.run("retry", "--id", "-", stdin=listed).record["retried"] == 120


def test_a_list_of_reasons_in_a_pipe_is_not_truncated(solo):
    for claim in solo.claimed(range(60)):
        solo.queue.reject(claim, reason="x" * (1 + int(claim.id)))
    assert len(solo.run("inspect", "--by-reason").records) == 60


def test_only_a_table_on_a_terminal_is_truncated_and_it_counts_the_omitted_rows(solo):
    solo.fill(range(120))
    listing = "inspect", "jobs", "--state", "pending"
    table = solo.terminal(*listing).wait()
    assert table.count("pending") == 50 and "leaving out 70 more" in table
    assert solo.terminal("--json", *listing).wait().count("pending") == 120


@pytest.mark.parametrize("text", ["Zoë", '"n":"Zoë 😀"', "a/b", 'say "hi"', r"Zo\u00eb"])
def test_grep_finds_text_however_the_json_escapes_it(solo, text):
    solo.queue.publish(r'{"n":"Zo\u00eb \ud83d\ude00","p":"a\/b","q":"say \"hi\""}', id="escaped")
    solo.queue.publish(r'{"n":"Zo\\u00ec"}', id="a backslash, and no escape")
    assert [m["id"] for m in solo.run("inspect", "--grep", text).records] == ["escaped"]
    assert solo.run("inspect", "--grep", "Zoì").records == []


@pytest.mark.parametrize(
    "command",
    [
        ("purge", "--state", "all", "--yes", "--until", "1M"),
        ("purge", "--state", "all", "--yes", "--until", "2025"),
        ("config", "--id-retention", "6M"),
        ("config", "--rate", "100/M"),
        ("publish", "x", "--delay", "1M"),
    ],
)
def test_an_ambiguous_value_is_refused_and_changes_nothing(solo, command):
    solo.push(envelope("old"))
    before = solo.snapshot()
    assert ", or " in solo.run(*command, code=2).err
    assert solo.snapshot() == before


def test_retry_all_says_that_it_skipped_quarantined_messages(solo):
    solo.failed("f")
    assert solo.run("retry", "--all", "--dry-run").err == ""
    solo.queue.quarantine(*solo.claimed("q"))
    assert "left 1 quarantined message alone" in solo.run("retry", "--all").err


def test_retry_exits_8_if_it_skips_an_entry_that_was_named(solo):
    solo.push(b"junk")
    solo.queue.claim()
    (entry,) = (message.entry for message in solo.queue.messages())
    assert "--force" in solo.run("retry", "--state", "quarantined", "--entry", entry, code=8).err


def test_files_with_payloads_are_private(solo, tmp_path):
    solo.fill("a")
    solo.queue.export(tmp_path / "export")
    solo.run("claim", "--output", tmp_path / "payload")
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {0o600}


@pytest.mark.parametrize(
    ("first", "rest", "payloads"),
    [
        (b'[{"a":1},', b'{"a":2}]\n[{"a":3}]\n', [b'[{"a":1},{"a":2}]', b'[{"a":3}]']),
        (b"[1,2]\n", b"", []),
    ],
    ids=["two arrays", "an array of numbers"],
)
def test_a_pause_in_the_input_does_not_change_how_a_json_array_is_read(solo, first, rest, payloads):
    publisher = solo.start("publish", "jobs", "--lines", stdin=subprocess.PIPE, bufsize=0)
    publisher.process.stdin.write(first)
    until = solo.now() + 2000
    wait_until(lambda: solo.now() > until, "a long pause")
    publisher.process.stdin.write(rest)
    publisher.process.stdin.close()
    publisher.wait(0 if payloads else 2)
    assert [claim.payload for claim in solo.consume()] == payloads


def test_export_exits_8_if_a_message_may_be_missing(solo):
    solo.fill("ab")
    proxy = solo.proxy()
    trap = proxy.hold_reply("inspect.pending")
    exporter = solo.start("export", "jobs", "-u", proxy.url)
    assert trap.caught.wait(60)
    solo.redis.rpop(solo.keys["pending"])
    solo.external_pushes = None
    trap.released.set()
    exporter.wait(8)
    assert "may be missing" in exporter.err
    solo.run("export")


def test_export_exits_8_if_it_leaves_out_a_broken_entry(solo):
    (claim,) = solo.claimed("a")
    solo.redis.hdel(solo.keys["claims"], f"{claim.receipt}:envelope")
    solo.is_broken = True
    assert "left out" in solo.run("export", code=8).err


def test_rescue_exits_8_if_it_leaves_a_named_job_in_place(solo):
    solo.claimed("a")
    result = solo.qctl("--json", "rescue", "qctl", "jobs", "--id", "a", "--yes", code=8)
    assert (result.record["live"], solo.counts()) == (1, {"claimed": 1})
