"""Writes the Redis keys of other queue systems, as those systems would.

The tests in tests/peers/ run the real workers instead.
"""

from tests.support.systems.asynq import Asynq
from tests.support.systems.base import Site
from tests.support.systems.bull import Bull, BullMQ
from tests.support.systems.celery import Celery
from tests.support.systems.dramatiq import Dramatiq
from tests.support.systems.laravel import Laravel
from tests.support.systems.rq import RQ
from tests.support.systems.sidekiq import Sidekiq
from tests.support.systems.streams import Stream

__all__ = [
    "QUEUE_CLASSES",
    "RQ",
    "Asynq",
    "Bull",
    "BullMQ",
    "Celery",
    "Dramatiq",
    "Laravel",
    "Sidekiq",
    "Site",
    "Stream",
]

QUEUE_CLASSES = (Celery, RQ, BullMQ, Sidekiq, Laravel, Bull, Dramatiq, Asynq)
