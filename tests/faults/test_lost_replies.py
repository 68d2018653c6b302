"""A proxy drops one reply. The command has then run once, exits 7, and can be repeated."""

import pytest

from qctl import OutcomeUnknown
from tests.support.rig import Rig


@pytest.fixture
def rig(url):
    """A queue whose name has a hash tag, so that no cluster redirect leads around the proxy."""
    with Rig(url, name="{tag}jobs") as rig:
        yield rig


# Each case starts with two pending messages, one live claim, two expired claims and one failure.
START = {"pending": 2, "claimed": 3, "failed": 1}
# A case has the script whose reply is dropped, the command, the counts that the command changes,
# and the counts after a repeat (None if they stay the same). R stands for the live claim's receipt.
CASES = [
    ("publish", "publish x --id new", {"pending": 3}, None),
    ("publish", "publish --lines --id-field id", {"pending": 4}, None),
    ("claim", "claim --lease 1m", {"pending": 1, "claimed": 4}, {"pending": 0, "claimed": 5}),
    ("renew", "renew R", {}, None),
    ("ack", "ack R", {"claimed": 2}, None),
    ("reject", "reject R", {"claimed": 2, "failed": 2}, None),
    ("reject", "reject R --retry", {"claimed": 2, "delayed": 1}, None),
    ("release", "release R", {"claimed": 2, "pending": 3}, None),
    ("reclaim", "reclaim --limit 1", {"claimed": 2, "pending": 3}, {"claimed": 1, "pending": 4}),
    ("reclaim", "drain --batch 1", {"claimed": 2, "pending": 3}, {"claimed": 1, "pending": 4}),
    ("quarantine", "quarantine --receipt R", {"claimed": 2, "quarantined": 1}, None),
    ("quarantine", "quarantine --id p1", {"pending": 1, "quarantined": 1}, None),
    ("retry", "retry --all", {"failed": 0, "pending": 3}, None),
    ("config", "config --max-attempts 5", {}, None),
    ("config", "pause", {}, None),
    ("config", "resume", {}, None),
    ("remove", "purge --state pending --yes", {"pending": 0}, None),
    ("remove", "cancel --id p1", {"pending": 1}, None),
    ("edit", "edit --id p1 other", {}, None),
]


def expected_counts(changes):
    return {state: count for state, count in (START | changes).items() if count}


@pytest.mark.parametrize(("script", "command", "once", "twice"), CASES, ids=[c[1] for c in CASES])
def test_a_command_runs_once_exits_7_and_is_safe_to_repeat(rig, script, command, once, twice):
    rig.failed("f")
    rig.expired(["e1", "e2"])
    (claim,) = rig.claimed("r")
    rig.fill(["p1", "p2"])
    proxy = rig.proxy()
    words = [claim.receipt if word == "R" else word for word in command.split()]
    arguments, lines = (*words, "--url", proxy.url), '{"id":1}\n{"id":2}\n'

    before = rig.snapshot()
    proxy.drop_reply(script)
    error = rig.run(*arguments, stdin=lines, code=7).err
    assert "outcome unknown" in error and "safe" in error
    assert (rig.counts(), proxy.runs(script), rig.snapshot() != before) == (
        expected_counts(once),
        1,
        True,
    )

    rig.run(*arguments, stdin=lines)
    assert rig.counts() == expected_counts(twice or once)


def test_an_interrupted_purge_and_import_can_be_repeated_without_duplicates(rig, tmp_path):
    rig.fill(range(1500))
    copy = rig.sibling("{tag}copy")
    source, target = rig.proxy(), copy.proxy()
    source.drop_reply("remove")
    for name, code in (("first", 7), ("second", 0)):
        flags = ("--state", "pending", "--backup", tmp_path / name, "--yes", "-u", source.url)
        rig.run("purge", *flags, code=code)
        target.drop_reply("import")
        warning = copy.run("import", "-f", tmp_path / name, "-u", target.url, code=7).err
        assert ("may also still be in their old queue" in warning) == (code == 7)
        copy.run("import", "-f", tmp_path / name)
    assert (rig.ids(), copy.ids()) == ([], list(map(str, range(1500))))


def test_without_an_id_the_error_says_that_a_repeat_is_not_safe(solo):
    proxy = solo.proxy()
    proxy.drop_reply("publish")
    error = solo.run("publish", "x", "--url", proxy.url, code=7).err
    assert "may enqueue twice" in error and solo.ids()[0] in error


def test_a_late_reply_is_not_mistaken_for_the_reply_to_the_next_command(rig):
    proxy = rig.proxy()
    queue = rig.connect(proxy.url, timeout=0.5)
    trap = proxy.hold_reply("publish")
    with pytest.raises(OutcomeUnknown):
        queue.publish("x", id="a")
    trap.released.set()
    assert queue.publish("x", id="a").status == "existing"


def test_a_read_is_retried_automatically(rig):
    rig.fill("a")
    proxy = rig.proxy()
    trap = proxy.drop_reply("inspect.summary")
    assert rig.connect(proxy.url).inspect().pending == 1
    assert trap.caught.is_set()
