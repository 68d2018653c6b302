"""The worker of the first release, with taps on the calls by which it settles and claims."""

import logging

import qctl
from qctl.ops import settle
from qctl.ops.claim import Claimer
from tests.chaos.actors.actor import rows_of
from tests.chaos.actors.jobs import Jobs
from tests.chaos.terms import LEASE


def worker(actor):
    def tap(owner, name, question, answer):
        call = getattr(owner, name)

        def noting(_, *arguments, **options):
            asked = question(*arguments, **options)
            with actor.asking("consume", actor.queue.name, is_worker=True, **asked) as fields:
                fields |= answer(reply := call(_, *arguments, **options))
            return reply

        setattr(owner, name, noting)

    def statuses(reply):
        return {"statuses": reply}

    tap(Claimer, "take", lambda *_: {"claims": True}, lambda got: {"claims": rows_of(got.claims)})
    tap(
        Claimer,
        "ack_and_take",
        lambda receipt: {"settles": [["ack", [receipt]]], "claims": True},
        lambda reply: {"statuses": reply[:1], "claims": rows_of(reply[1].claims)},
    )
    tap(settle, "ack", lambda receipts: {"settles": [["ack", receipts]]}, statuses)
    tap(settle, "release", lambda receipts, front: {"settles": [["release", receipts]]}, statuses)
    tap(
        settle,
        "reject",
        lambda receipts, _, retry: {"settles": [["retry" if retry else "reject", receipts]]},
        statuses,
    )
    logging.disable()
    jobs = Jobs(actor, ("succeed", "raise", "fail"))
    qctl.Worker(actor.queue, jobs.function, concurrency=4, lease=LEASE).run()
