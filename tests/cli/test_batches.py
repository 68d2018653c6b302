"""`publish --batch`, `wait --batch` and the filter `--batch`."""

import pytest

ROWS = b"id,name\n1,ada\n2,bob\n"
FLAGS = ("--csv", "--id-field", "id", "--batch", "may", "--then", "report")


def test_the_exit_code_of_a_wait_follows_the_batch(rig):
    (published,) = rig.run("publish", *FLAGS, stdin=ROWS).records
    assert (published["enqueued"], published["batch"]["state"]) == (2, "closed")
    assert rig.run("wait", "--batch", "may", "--for", 0, code=10).records[0]["remaining"] == 2
    rig.run("work", "--until-empty", "--", "sh", "-c", "grep -q ada || exit 65", code=9)
    failed = rig.qctl("wait", "jobs", "--batch", "may", code=9)
    assert failed.out == "batch may is closed: 1 of 2 done, 1 failed\n"
    assert "qctl retry jobs --all --batch may" in rig.qctl("inspect").out
    assert [each["failed"] for each in rig.run("inspect").records[0]["batches"]] == [1]
    rig.sibling("other").failed("x")
    assert rig.qctl("retry", "--match", "*", "--all", "--batch", "may").out.count("retried") == 1
    rig.qctl("retry", "--match", "*", "--all", "--batch", "mai", code=3)
    rig.run("work", "--until-empty", "--", "true")
    assert rig.qctl("wait", "jobs", "--batch", "may").out == "batch may is complete: 2 of 2 done\n"
    assert len(rig.sibling("report").ids()) == 1
    rig.run("wait", "--batch", "mai", code=3)


@pytest.mark.parametrize(
    ("bad_line", "flags", "code"),
    [(b"oops", (), 2), (b"oops", ("--keep-going",), 2), (b'{"id":1,"other":1}', (), 4)],
)
def test_a_publish_that_leaves_a_line_out_leaves_the_batch_open(solo, bad_line, flags, code):
    command = ("--lines", "--id-field", "id", "--batch", "may", *flags)
    result = solo.run("publish", *command, stdin=b'{"id":1}\n%s\n{"id":2}\n' % bad_line, code=code)
    assert "The batch stays open" in result.err
    solo.consume()
    assert "still open" in solo.run("wait", "--batch", "may", "--for", 0, code=10).err
    solo.run("publish", *command, stdin=b'{"id":1}\n{"id":2}\n')
    solo.consume()
    assert solo.run("wait", "--batch", "may").records[0]["total"] == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("publish", "--lines", "--batch", "may"), "needs --id-field"),
        (("publish", "x", "--id", "a", "--batch", "may"), "need --lines or --csv"),
        (("publish", "--lines", "--then", "report"), "--then needs --batch"),
        (("wait", "a", "--batch", "may"), "exactly one"),
        (("wait",), "exactly one"),
    ],
)
def test_bad_flags_exit_2_and_store_nothing(solo, arguments, cause):
    assert cause in solo.run(*arguments, stdin=b"{}\n", code=2).err
    assert not solo.queue.inspect().exists


def test_a_wait_shows_progress_on_a_terminal(solo):
    solo.run("publish", *FLAGS, stdin=ROWS)
    terminal = solo.terminal("wait", "jobs", "--batch", "may")
    terminal.expect("waiting")
    solo.consume()
    terminal.expect("2 of 2 done")


def test_an_ack_adds_a_message_to_its_batch(solo):
    solo.run("publish", *FLAGS, stdin=ROWS)
    (claim,) = solo.queue.claim()
    solo.run("ack", claim.receipt, "--then", "jobs", "--payload", "x", code=2)
    solo.run("ack", claim.receipt, "--then", "jobs", "--payload", "x", "--id", "-", stdin="3\n")
    assert [each["id"] for each in solo.run("inspect", "--batch", "may").records] == ["2", "3"]


def test_top_shows_an_unfinished_batch(solo):
    solo.run("publish", *FLAGS, stdin=ROWS)
    terminal = solo.terminal("top")
    terminal.expect("batch may has 0 of 2 done")
    terminal.type("\r")
    terminal.expect("closed: 0 of 2 done")
