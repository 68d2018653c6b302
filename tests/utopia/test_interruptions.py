"""Interrupts a command at each of its requests in turn, and then runs the command again."""

import itertools
import time

import pytest
import redis

from qctl import QctlError
from qctl.connection import blocking
from qctl.connection.links import BlockingLink

COMMANDS = {
    "reclaim": ("processing", lambda utopia: utopia.reclaim(0)),
    "retry": ("failed", lambda utopia: utopia.retry(all=True)),
    "orphans": (None, lambda utopia: utopia.requeue_orphans(all=True)),
}


class Crash(BaseException):
    """Simulates the death of the process."""


def interrupt(command, utopia, at, failure):
    """Run `command`, and raise `failure` after the server has executed request number `at`.

    Returns False if the command makes fewer requests.
    """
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
            command(utopia)
        except (Crash, QctlError) as error:
            assert reached, error
    return bool(reached)


@pytest.mark.parametrize("failure", [Crash, redis.ConnectionError])
@pytest.mark.parametrize("name", COMMANDS)
def test_a_repeat_after_any_interruption_enqueues_each_job_exactly_once(php, name, failure):
    source, command = COMMANDS[name]
    for at in itertools.count(1):
        with type(php)(php.url, f"q{at}", php.namespace) as sibling:
            sibling.add_stuck("ab", source or "nowhere")
            was_interrupted = interrupt(command, sibling.queue.utopia, at, failure)
            command(sibling.queue.utopia)
            assert (sibling.original_pids(), sibling.jobs_keys()) == (["a", "b"], []), at
            assert not source or sibling.listed(source) == [], at
        if not was_interrupted:
            break
    assert at > 10


@pytest.mark.parametrize("failure", [Crash, redis.ConnectionError])
def test_an_interrupted_ack_counts_at_most_once(php, failure):
    for at in itertools.count(1):
        sibling = php.sibling(f"q{at}")
        sibling.add_stuck("ab")
        was_interrupted = interrupt(
            lambda utopia: utopia.ack("a"), sibling.queue.utopia, at, failure
        )
        sibling.queue.utopia.ack("a")
        assert (sibling.listed(), sibling.jobs_keys()) == (["b"], ["b"])
        assert sibling.stat("success") <= 1 <= sibling.stat("processing")
        if not was_interrupted:
            break


def test_a_copy_whose_read_is_over_a_minute_old_is_refused(php):
    keys = [php.store.keys.part(part) for part in ("utopia-seen", "utopia-moved")]
    step = ["pid", "requeued", "digest", "envelope", "id", 1, ""]
    call = php.store.build_call(
        "foreign.utopia.copy", [php.now() - 61_000, 0, *step], "writes", keys
    )
    assert (blocking.run(php.store.run(call)), php.counts()) == (None, {})
