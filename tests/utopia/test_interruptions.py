"""Cuts a command off at each request in turn, and then runs it again."""

import itertools
import time

import pytest
import redis

from qctl import QctlError
from qctl.connection import blocking
from qctl.connection.links import BlockingLink

COMMANDS = {
    "reclaim": ("processing", lambda held: held.reclaim(0)),
    "retry": ("failed", lambda held: held.retry(all=True)),
    "orphans": (None, lambda held: held.requeue_orphans(all=True)),
}


class Crash(BaseException):
    """The process ends here."""


def interrupted(command, held, at, failure):
    """The real server runs request `at`, and its reply never arrives. False if there is none."""
    requests, read = itertools.count(1), BlockingLink.read
    reached = []

    async def read_or_fail(link, wait):
        reply = await read(link, wait)
        if next(requests) == at:
            reached.append(link)
            link.close()
            raise failure
        return reply

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BlockingLink, "read", read_or_fail)
        patch.setattr(time, "sleep", lambda seconds: None)
        try:
            command(held)
        except (Crash, QctlError) as error:
            assert reached, error
    return bool(reached)


@pytest.mark.parametrize("failure", [Crash, redis.ConnectionError])
@pytest.mark.parametrize("name", COMMANDS)
def test_at_every_step_nothing_is_lost_and_each_is_enqueued_once(stock, name, failure):
    source, command = COMMANDS[name]
    for at in itertools.count(1):
        with type(stock)(stock.url, f"q{at}", stock.namespace) as each:
            each.strand("ab", source or "nowhere")
            was_cut = interrupted(command, each.queue.utopia, at, failure)
            command(each.queue.utopia)
            assert (each.origins(), each.jobs_keys()) == (["a", "b"], []), at
            assert not source or each.listed(source) == [], at
        if not was_cut:
            break
    assert at > 10


@pytest.mark.parametrize("failure", [Crash, redis.ConnectionError])
def test_an_ack_that_is_cut_off_counts_at_most_once(stock, failure):
    for at in itertools.count(1):
        each = stock.sibling(f"q{at}")
        each.strand("ab")
        was_cut = interrupted(lambda held: held.ack("a"), each.queue.utopia, at, failure)
        each.queue.utopia.ack("a")
        assert (each.listed(), each.jobs_keys()) == (["b"], ["b"])
        assert each.stat("success") <= 1 <= each.stat("processing")
        if not was_cut:
            break


def test_a_copy_whose_read_is_over_a_minute_old_is_refused(stock):
    keys = [stock.store.keys.part(part) for part in ("utopia-seen", "utopia-moved")]
    step = ["pid", "requeued", "digest", "envelope", "id", 1, ""]
    call = stock.store.call("foreign.utopia.copy", [stock.now() - 61_000, 0, *step], "writes", keys)
    assert (blocking.run(stock.store.run(call)), stock.counts()) == (None, {})
