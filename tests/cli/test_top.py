import signal

import pytest

import qctl
from tests.support.top import drive

HOSTILE = "[red]x[/tmp] :smile:"


def test_enter_leads_from_the_troubled_queue_to_one_messages_story(rig):
    async def steps(top):
        await top.see("2 queues, 1 with a problem", "read-only", "qctl inspect jobs --by-reason")
        assert top.lines[0].startswith(f"{rig.client.address}  namespace {rig.namespace}")
        assert top.lines[3].startswith("! jobs")
        assert top.lines[2].split()[3:] == [
            "DELAYED",
            "CLAIMED",
            "EXPIRED",
            "FAILED",
            "QUARANT.",
            "WORKERS",
        ]
        await top.press("enter", "queues > jobs", "quarantined")
        await top.press("down down down enter", "2  SMTP timeout", "1  disk full")
        await top.press("enter", "2 messages")
        await top.press("j enter", "jobs b: failed", "attempt 1 by")
        await top.press("escape escape escape end up enter", "1 alive", "0/1")
        await top.press("escape down enter", "the latest 3 events")
        await top.press("question_mark", "With --write")
        await top.press("escape", "journal")

    rig.sibling("a-healthy-one").fill("a")
    rig.failed("ab", "SMTP timeout")
    rig.failed("c", "disk full")
    rig.claimed("u", lease=None)
    rig.work("true")
    drive(rig.client, steps)


def test_it_changes_nothing_unless_it_may_write(solo):
    async def steps(top):
        await top.see("jobs")
        for key in "rcxpR":
            await top.press(f"{key} y", "start it with --write")

    solo.failed("f")
    solo.expired("e")
    before = solo.snapshot()
    drive(solo.client, steps)
    assert solo.snapshot() == before


@pytest.mark.parametrize(
    ("way", "key", "done"),
    [
        ([], "r", "3 retried"),
        ([], "p", "paused jobs"),
        ([], "R", "1 reclaimed"),
        ([("enter", "journal"), ("j j j enter", "2 reasons")], "r", "2 retried"),
        ([("enter", "journal"), ("j enter", "1 message")], "r", "1 retried"),
        ([("enter", "journal"), ("j j enter", "2 messages")], "R", "2 reclaimed"),
        ([("enter", "journal"), ("j j enter", "2 messages"), ("enter", "e: ")], "c", "cancelled e"),
        ([("enter", "journal"), ("j enter", "1 message")], "x", "quarantined d"),
    ],
)
def test_each_change_asks_first_and_does_what_its_command_does(standalone, solo, way, key, done):
    async def steps(top):
        await top.see("jobs", "WRITE")
        for keys, then in way:
            await top.press(keys, then)
        before = solo.snapshot()
        await top.press(key, "y: yes", *["That is", f"{done[0]} message"] * (key == "r"))
        await top.press("enter j", "y: yes")
        twin.qctl(*top.command())
        await top.press("n")
        await top.see(absent="y: yes")
        assert solo.snapshot() == before
        await top.press(key, "y: yes")
        await top.press("y", done)

    twin = solo.cleanup.enter_context(type(solo)(standalone))
    for rig in (solo, twin):
        rig.failed("ab", "it's $broken")
        rig.failed("c", "other")
        rig.expired("e", owner="web-3:7")
        rig.claimed("l", owner="web-3:7")
        rig.fill("d", delay=3600)
    drive(solo.client, steps, write=True)
    one, other = ([(m.id, m.state) for m in rig.queue.messages()] for rig in (solo, twin))
    assert (one, solo.queue.config()) == (other, twin.queue.config())


def test_2000_queues_can_be_filtered(solo):
    async def steps(top):
        await top.see("2,000 queues")
        await top.press("end", "q-1999")
        await top.press("slash q minus 0 0 4 enter", "/q-004", "q-0040")

    for n in range(2000):
        solo.client.queue(f"q-{n:04}").publish("x", id="a")
    drive(solo.client, steps)


def test_the_cursor_stays_on_its_queue(solo):
    async def steps(top):
        await top.see("10 queues")
        await top.press("j j")
        solo.sibling("q-9").queue.quarantine(id="a")
        await top.see("! q-9")
        await top.press("enter", "queues > q-2")

    for n in range(10):
        solo.client.queue(f"q-{n}").publish("x", id="a")
    drive(solo.client, steps)


def test_an_outage_marks_the_figures_as_stale_until_it_ends(own, server):
    async def steps(top):
        await top.see("jobs")
        server.kill()
        await top.see("stale", "unreachable", "jobs")
        assert "OUTAGE, as of" in top.lines[0] and f":{server.port}" in top.lines[0]
        await top.press("p", "Pause jobs?")
        await top.press("y", "did not run")
        server.start()
        own.fill(range(4320))
        await top.see("4,321", absent="OUTAGE")
        await top.pilot.resize_terminal(120, 24)
        await top.see("█", "DONE/S", absent="stale")

    own.fill("a")
    drive(
        own.cleanup.enter_context(qctl.connect(own.url, namespace=own.namespace, timeout=0.2)),
        steps,
        write=True,
    )


def test_users_text_stays_text(solo):
    async def steps(top):
        await top.see(HOSTILE)
        await top.press("enter", "journal")
        await top.press("j j j enter", "[b]\\x1b[2J\\u202e")
        await top.press("r", "That is 1 message", "'[b]\\x1b[<*>\\u202e'")
        await top.press("n enter", "1 message")
        await top.press("v", f'{{"n":"{HOSTILE}"}}')
        await top.press("escape enter", f"{HOSTILE}: failed")
        await top.press("c", f"Cancel {HOSTILE}?")
        await top.press("y", f"cancelled {HOSTILE}")

    solo.sibling(HOSTILE).failed([HOSTILE], "[b]\x1b[2J\u202e")
    drive(solo.client, steps, write=True)


@pytest.mark.parametrize("end", ["q", "\x03", signal.SIGTERM])
def test_on_a_real_terminal_it_ends_and_restores_the_screen(solo, end):
    solo.failed("a", "SMTP timeout")
    terminal = solo.terminal("top")
    terminal.expect("QUARANT.")
    terminal.type("\r")
    terminal.expect("journal")
    terminal.type(end) if isinstance(end, str) else terminal.process.send_signal(end)
    assert "\x1b[?1049l" in terminal.wait(0 if isinstance(end, str) else 143)
    assert "Traceback" not in terminal.seen


def test_without_a_terminal_it_names_the_command_that_serves(solo):
    assert "inspect --watch --json" in solo.qctl("top", code=2).err


def test_it_says_which_limit_holds_a_queue_back_and_what_blocks_a_key(solo):
    async def steps(top):
        await top.see("jobs (limited)", "lately in", "qctl retry jobs --key acme")
        await top.press("enter", "held back by its rate", "1 behind their keys")

    solo.queue.config(rate="1/h")
    solo.fill("ab", key="acme")
    solo.fill("x")
    solo.queue.reject(*solo.queue.claim())
    drive(solo.client, steps)


def test_r_and_capital_r_are_offered_only_where_they_would_do_something(solo):
    async def steps(top):
        await top.see("p pause")
        assert "retry" not in top.lines[-1] and "reclaim" not in top.lines[-1]
        await top.press("R", "there is nothing to reclaim here")
        solo.queue.reject(*solo.queue.claim())
        await top.see("r retry", absent="R reclaim")
        solo.expired("e")
        await top.see("r retry", "R reclaim")
        await top.press("enter", "journal")
        await top.press("j j j j", "R reclaim")
        assert "r retry" not in top.lines[-1]  # nothing is quarantined

    solo.fill("a")
    drive(solo.client, steps, write=True)


def test_queues_can_be_sorted_by_any_column(solo):
    async def steps(top):
        await top.see("3 queues")
        for keys, title, names in (
            ("s", "by QUEUE", "abc"),
            ("s", "by PENDING", "cab"),
            ("S", "reversed", "bac"),
        ):
            await top.press(keys, title)
            assert "".join(line.split("!")[-1].split()[0] for line in top.lines[3:6]) == names

    solo.sibling("b").failed("f")
    for name, count in (("a", 999), ("b", 20), ("c", 1200)):
        solo.sibling(name).fill(range(count))
    drive(solo.client, steps)


def test_a_payload_shows_only_when_it_is_asked_for(rig):
    async def steps(top):
        await top.see("jobs")
        await top.press("v", "only a message has a payload")
        await top.press("enter", "journal")
        await top.press("enter", "1 message", "v payload")
        assert "secret" not in "".join(top.lines)
        await top.press("v", "json, 1", "of which this is the start", '{"secret":"xxx')

    rig.queue.publish({"secret": "x" * 150_000})
    drive(rig.client, steps)
