import time
from datetime import date, datetime, timedelta

import pytest

import qctl

MISTAKES = {
    "a payload for a pair": lambda q: q.publish_many([{"to": "ada", "n": 1}]),
    "a mapping for pairs": lambda q: q.publish_many({"id": "payload"}),
    "text for a lease": lambda q: q.claim(lease="30s"),
    "none for a wait": lambda q: q.claim(wait=None),
    "a timedelta": lambda q: q.publish("x", delay=timedelta(1)),
    "a word for priority": lambda q: q.publish("x", priority="low"),
    "a list of claims": lambda q: q.ack([]),
    "one backoff": lambda q: q.config(backoff=5),
    "a word for retention": lambda q: q.config(id_retention="forever"),
    "a number for an id": lambda q: q.messages(id=5),
    "numbers for ids": lambda q: q.retry(ids=[1]),
    "a date": lambda q: q.retry(all=True, since=date.today()),
    "a time without a zone": lambda q: q.messages(since=datetime.now()),
    "a unix time": lambda q: q.messages(until=time.time()),
    "a name for a queue": lambda q: qctl.Worker("jobs", print),
    "no lease for a worker": lambda q: qctl.Worker(q, print, lease=None),
    "text for a timeout": lambda q: qctl.connect(timeout="10"),
}


@pytest.mark.parametrize("mistake", MISTAKES.values(), ids=MISTAKES)
def test_an_argument_of_the_wrong_kind_is_invalid_input(solo, mistake):
    with pytest.raises(qctl.InvalidInput):
        mistake(solo.queue)
    assert not solo.queue.inspect().exists


def test_an_exception_serves_as_a_reason(solo):
    solo.queue.reject(*solo.claimed("a"), reason=OSError("disk full"))
    assert [message.reason for message in solo.queue.messages()] == ["disk full"]
