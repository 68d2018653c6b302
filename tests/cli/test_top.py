import signal

import pytest

import qctl
from tests.support.top import drive

HOSTILE = "[red]x[/tmp] :smile:"


def test_enter_drills_down_from_a_queue_with_a_problem_to_the_status_of_a_message(rig):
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


def test_top_changes_nothing_without_write(solo):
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
    ("navigation", "key", "outcome"),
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
def test_each_change_asks_first_and_has_the_same_effect_as_the_command_that_it_shows(
    standalone, solo, navigation, key, outcome
):
    async def steps(top):
        await top.see("jobs", "WRITE")
        for keys, expected_text in navigation:
            await top.press(keys, expected_text)
        before = solo.snapshot()
        count_texts = ["That is", f"{outcome[0]} message"] if key == "r" else []
        await top.press(key, "y: yes", *count_texts)
        await top.press("enter j", "y: yes")
        cli_rig.qctl(*top.command())
        await top.press("n")
        await top.see(absent="y: yes")
        assert solo.snapshot() == before
        await top.press(key, "y: yes")
        await top.press("y", outcome)

    cli_rig = solo.cleanup.enter_context(type(solo)(standalone))
    for rig in (solo, cli_rig):
        rig.failed("ab", "it's $broken")
        rig.failed("c", "other")
        rig.expired("e", owner="web-3:7")
        rig.claimed("l", owner="web-3:7")
        rig.fill("d", delay=3600)
    drive(solo.client, steps, write=True)
    after_top, after_cli = (
        [(m.id, m.state) for m in rig.queue.messages()] for rig in (solo, cli_rig)
    )
    assert (after_top, solo.queue.config()) == (after_cli, cli_rig.queue.config())


def test_2000_queues_can_be_filtered(solo):
    async def steps(top):
        await top.see("2,000 queues")
        await top.press("end", "q-1999")
        await top.press("slash q minus 0 0 4 enter", "/q-004", "q-0040")

    for n in range(2000):
        solo.client.queue(f"q-{n:04}").publish("x", id="a")
    drive(solo.client, steps)


def test_the_cursor_stays_on_its_queue_when_the_rows_are_reordered(solo):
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


def test_markup_and_escape_sequences_in_user_data_are_shown_literally(solo):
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


@pytest.mark.parametrize("key_or_signal", ["q", "\x03", signal.SIGTERM])
def test_top_restores_the_screen_when_it_exits_on_a_real_terminal(solo, key_or_signal):
    solo.failed("a", "SMTP timeout")
    terminal = solo.terminal("top")
    terminal.expect("QUARANT.")
    terminal.type("\r")
    terminal.expect("journal")
    if isinstance(key_or_signal, str):
        terminal.type(key_or_signal)
    else:
        terminal.process.send_signal(key_or_signal)
    assert "\x1b[?1049l" in terminal.wait(0 if isinstance(key_or_signal, str) else 143)
    assert "Traceback" not in terminal.seen


def test_without_a_terminal_top_suggests_inspect_watch(solo):
    assert "inspect --watch --json" in solo.qctl("top", code=2).err


def test_top_shows_which_limit_holds_a_queue_back_and_which_ordering_key_is_blocked(solo):
    async def steps(top):
        await top.see("jobs (limited)", "lately in", "qctl retry jobs --key acme")
        await top.press("enter", "held back by its rate", "1 behind their keys")

    solo.queue.config(rate="1/h")
    solo.fill("ab", key="acme")
    solo.fill("x")
    solo.queue.reject(*solo.queue.claim())
    drive(solo.client, steps)


def test_retry_and_reclaim_are_offered_only_where_they_would_do_something(solo):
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
