"""export and purge, of Utopia's states."""

import pytest

from tests.support.rig import envelope

NEAREST = {"processing": "pending", "reserved": "pending", "failed": "failed", "dead": "failed"}
NEAREST["poison"] = "quarantined"


def fill(stock, state, ids):
    if state == "reserved":
        stock.reserve(ids)
    elif state == "poison":
        stock.send(("LPUSH", stock.key("poison"), *map(envelope, ids)))
    else:
        stock.strand(ids, state)


def held(stock, state):
    return [message.id for message in stock.queue.messages(f"utopia-{state}")]


@pytest.mark.parametrize("state", NEAREST)
def test_an_export_and_a_purges_backup_restore_them(stock, state, tmp_path):
    ids, flags = [f"m{n}" for n in range(600)], ("--state", f"utopia-{state}")
    fill(stock, state, ids)
    exported = stock.qctl("export", "jobs", *flags).stdout
    assert stock.queue.purge(f"utopia-{state}", where={"n": "m7"}, dry_run=True).purged == 1
    assert held(stock, state) == ids
    record = stock.run("purge", *flags, "--yes", "--backup", tmp_path / "saved").record
    assert (record["purged"], record["remaining"]) == (600, 0)
    assert (held(stock, state), stock.jobs_keys(), stock.stat("processing")) == ([], [], 0)
    for name, data in (("a", exported), ("b", (tmp_path / "saved").read_bytes())):
        copy = stock.sibling(name)
        copy.run("import", stdin=data)
        assert copy.envelopes()[NEAREST[state]] == [envelope(id).encode() for id in ids]


def test_a_purge_leaves_what_is_live(stock):
    stock.strand("ab")
    stock.reserve("c", left=600)
    stock.send(("SET", stock.key("claims", "a"), "token"))
    for state, left in (("processing", ["a"]), ("reserved", ["c"])):
        assert stock.queue.purge(f"utopia-{state}").remaining == 1
        assert held(stock, state) == left


def test_all_leaves_them_out_and_says_so(appwrite):
    appwrite.strand("a", "failed")
    assert "Utopia's own lists" in appwrite.run("purge", "--state", "all", "--yes").err
    assert appwrite.listed("failed") == ["a"]
