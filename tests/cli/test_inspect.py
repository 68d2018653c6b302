import re
import shlex
import signal

import pytest

from qctl.testing.sandbox import wait_until
from tests.support.processes import records_in
from tests.support.rig import Rig, envelope


def test_the_summary_has_the_documented_fields(rig):
    rig.expired("a")
    record = rig.run("inspect").record
    documented = {"queue": "jobs", "pending": 0, "delayed": 0, "claimed": 1, "expired": 1}
    documented |= {"unleased": 0, "failed": 0, "quarantined": 0, "paused": False}
    assert record.items() >= (documented | {"oldest_pending_seconds": None}).items()
    assert record["counters"]["published"] == 1


def test_inspect_reports_expired_leases_and_the_command_that_it_suggests_fixes_them(rig):
    rig.expired("ab", ago=4000, owner="web-3:77")
    rig.sibling("a-healthy-queue-with-quite-a-long-name").fill(range(1234))
    shown = re.sub(r"\x1b\[[0-9;]*m", "", rig.terminal("inspect").wait())
    assert max(map(len, shown.splitlines())) <= 80
    assert "1,234" in shown
    assert "! jobs: 2 leases expired, the oldest 1h6m ago on web-3:77" in shown
    (fix,) = re.findall(r"qctl (.*)", shown)
    rig.qctl(*shlex.split(fix))
    assert "!" not in rig.qctl("inspect").out


def test_an_unknown_name_suggests_similar_names_and_other_namespaces(solo):
    solo.sibling("thumbnails").fill("a")
    assert "Did you mean thumbnails?" in solo.qctl("inspect", "thumbnail", code=3).err
    with Rig(solo.url, name=solo.namespace) as elsewhere:
        elsewhere.fill("a")
        assert (
            f"--namespace {elsewhere.namespace}" in solo.qctl("inspect", elsewhere.name, code=3).err
        )


def test_a_listing_says_when_it_is_truncated_and_hides_payloads_by_default(rig):
    rig.queue.publish_many((str(n), {"secret": n}) for n in range(60))
    truncated = rig.run("inspect", "--state", "pending", "--limit", 50)
    assert len(truncated.records) == 50
    assert "first 50" in truncated.err and "secret" not in truncated.out
    complete = rig.run("inspect", "--state", "pending", "--limit", 0, "--payloads")
    assert [record["payload"] for record in complete.records] == [{"secret": n} for n in range(60)]


def test_each_state_has_its_fields(solo):
    solo.failed("f")
    solo.claimed("c")
    solo.fill("d", delay=3600)
    fields = {
        "f": {"owner", "failed_at", "entry", "reason"},
        "c": {"receipt", "owner", "claimed_at", "lease_until"},
        "d": {"published_at", "due_at"},
    }
    for id, state_fields in fields.items():
        assert (
            set(solo.run("inspect", "--id", id).record) == {"state", "id", "attempt"} | state_fields
        )


def test_inspect_distinguishes_an_acked_id_from_an_unknown_id(solo):
    solo.queue.ack(*solo.claimed("a"))
    assert "was published here" in solo.run("inspect", "--id", "a", code=3).err
    assert "was published here" not in solo.run("inspect", "--id", "b", code=3).err


def test_by_reason_counts_the_failures_of_each_reason(solo):
    solo.failed("a", "exit 2: disk full")
    solo.failed("bc", "exit 1: Traceback\n  at line 3\nSMTP timeout")
    found = [(r["count"], r["reason"]) for r in solo.run("inspect", "--by-reason").records]
    assert found == [(2, "exit 1: ... SMTP timeout"), (1, "exit 2: disk full")]
    assert len(solo.run("inspect", "--reason", found[0][1]).records) == 2


@pytest.mark.long
def test_a_long_listing_streams_in_constant_memory(own):
    peaks = []
    for first, last in ((0, 5000), (5000, 105_000)):
        own.push(*(envelope(str(n), {"pad": "x" * 200}) for n in range(first, last)))
        result = own.run("inspect", "--state", "pending", "--limit", 0, measure=True)
        assert result.stdout.count(b"\n") == last
        peaks.append(result.peak_mb)
    assert peaks[1] - peaks[0] < 10


def test_watch_is_live_on_a_terminal(solo):
    solo.fill("a")
    terminal = solo.terminal("inspect", "--watch", "--interval", "50ms")
    terminal.expect("IN/S")
    solo.fill(range(4320))
    terminal.expect("4,321")
    terminal.expect("█")
    terminal.type("\x03")
    terminal.wait()


def test_watch_shows_rates_and_survives_an_outage(own, server):
    own.fill("a")
    watch = own.start("inspect", "--watch", "--interval", "50ms", "--json", "--timeout", "100ms")
    wait_until(lambda: watch.out, "the first output")
    server.kill()
    wait_until(lambda: "unreachable" in watch.err, "the outage")
    server.start()

    def shows_a_rate():
        own.queue.publish("x")
        return any(r["published_per_second"] for r in records_in(watch.out.rpartition("\n")[0]))

    wait_until(shows_a_rate, "a rate")
    watch.signal(signal.SIGTERM)
    watch.wait()
