import itertools

from qctl.testing.sandbox import wait_until
from tests.support.processes import records_in


def test_log_merges_all_queues_and_filters_by_time_id_and_queue(rig):
    other = rig.sibling("other")
    for id, each in zip("abcd", itertools.cycle([other, rig])):
        now = each.now()
        wait_until(lambda each=each, now=now: each.now() > now + 1, "the next millisecond")
        each.failed(id)
    records = rig.qctl("--json", "log").records
    assert [r["queue"][0] + r["id"] for r in records] == ["oa", "jb", "oc", "jd"]
    assert list(records[0]) == ["time", "queue", "event", "id", "attempt", "owner", "reason"]
    assert rig.qctl("--json", "log", "--since", records[2]["time"]).records == records[2:]
    assert rig.qctl("--json", "log", "--id", "c").records == [records[2]]
    assert rig.qctl("--json", "log", "--match", "j*").records == records[1::2]
    assert "failed      jobs b attempt 1 by " in rig.qctl("log", "jobs").out
    rig.qctl("log", "typo", code=3)
    rig.qctl("log", "--match", "typo*", code=3)


def test_follow_finds_new_queues_and_survives_an_outage(own, server):
    own.failed("a")
    follower = own.start("--json", "log", "--follow", "--timeout", "200ms")

    def ids():
        return [record["id"] for record in records_in(follower.out.rpartition("\n")[0])]

    wait_until(ids, "the first event")
    server.kill()
    wait_until(lambda: "unreachable" in follower.err, "the outage")
    server.start()
    own.failed("b")
    own.sibling("later").failed("c")
    wait_until(lambda: len(ids()) >= 3, "the later events")
    follower.process.terminate()
    follower.wait()
    assert ids() == ["a", "b", "c"]
