"""Cuts a command off at each request in turn, and then runs it again."""

import itertools
import time

import pytest
import redis

from qctl import QctlError
from qctl.connection.links import Link
from qctl.foreign.utopia import ack, orphans, sweep

COMMANDS = {
    "reclaim": ("processing", lambda store: sweep.reclaim(store, 0)),
    "retry": ("failed", lambda store: sweep.retry(store, "failed")),
    "orphans": (None, lambda store: orphans.requeue(store, orphans.find(store)[0])),
}


class Crash(BaseException):
    """The process ends here."""


def interrupted(command, store, at, failure):
    """The real server runs request `at`, and its reply never arrives. False if there is none."""
    requests, read = itertools.count(1), Link.read
    reached = []

    def read_or_fail(link, wait):
        reply = read(link, wait)
        if next(requests) == at:
            reached.append(link)
            link.close()
            raise failure
        return reply

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Link, "read", read_or_fail)
        patch.setattr(time, "sleep", lambda seconds: None)
        try:
            command(store)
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
            was_cut = interrupted(command, each.store, at, failure)
            command(each.store)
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
        was_cut = interrupted(lambda store: ack.ack(store, "a"), each.store, at, failure)
        ack.ack(each.store, "a")
        assert (each.listed(), each.jobs_keys()) == (["b"], ["b"])
        assert each.stat("success") <= 1 <= each.stat("processing")
        if not was_cut:
            break


def test_a_copy_whose_read_is_over_a_minute_old_is_refused(stock):
    keys = [stock.store.keys.part(part) for part in ("utopia-seen", "utopia-moved")]
    step = ["pid", "requeued", "digest", "envelope", "id", 1, ""]
    call = stock.store.call("foreign.utopia.copy", [stock.now() - 61_000, 0, *step], "writes", keys)
    assert (stock.store.run(call), stock.counts()) == (None, {})
