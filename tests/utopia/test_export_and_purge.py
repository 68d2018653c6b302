"""export and purge, for Utopia's states."""

import pytest

from tests.support.rig import envelope

STATE_AFTER_IMPORT = {
    "processing": "pending",
    "reserved": "pending",
    "failed": "failed",
    "dead": "failed",
}
STATE_AFTER_IMPORT["poison"] = "quarantined"


def fill(php, state, ids):
    if state == "reserved":
        php.reserve(ids)
    elif state == "poison":
        php.send(("LPUSH", php.key("poison"), *map(envelope, ids)))
    else:
        php.add_stuck(ids, state)


def listed_ids(php, state):
    return [message.id for message in php.queue.messages(f"utopia-{state}")]


@pytest.mark.parametrize("state", STATE_AFTER_IMPORT)
def test_an_export_and_a_purge_backup_can_be_imported(php, state, tmp_path):
    ids, flags = [f"m{n}" for n in range(600)], ("--state", f"utopia-{state}")
    fill(php, state, ids)
    exported = php.qctl("export", "jobs", *flags).stdout
    assert php.queue.purge(f"utopia-{state}", where={"n": "m7"}, dry_run=True).purged == 1
    assert listed_ids(php, state) == ids
    record = php.run("purge", *flags, "--yes", "--backup", tmp_path / "saved").record
    assert (record["purged"], record["remaining"]) == (600, 0)
    assert (listed_ids(php, state), php.jobs_keys(), php.stat("processing")) == ([], [], 0)
    for name, data in (("a", exported), ("b", (tmp_path / "saved").read_bytes())):
        copy = php.sibling(name)
        copy.run("import", stdin=data)
        assert copy.envelopes()[STATE_AFTER_IMPORT[state]] == [envelope(id).encode() for id in ids]


def test_a_purge_keeps_jobs_with_a_heartbeat_or_an_unexpired_reservation(php):
    php.add_stuck("ab")
    php.reserve("c", expires_in=600)
    php.send(("SET", php.key("claims", "a"), "token"))
    for state, left in (("processing", ["a"]), ("reserved", ["c"])):
        assert php.queue.purge(f"utopia-{state}").remaining == 1
        assert listed_ids(php, state) == left


def test_state_all_excludes_php_lists_and_says_so(appwrite):
    appwrite.add_stuck("a", "failed")
    assert "Utopia's own lists" in appwrite.run("purge", "--state", "all", "--yes").err
    assert appwrite.listed("failed") == ["a"]
