"""The worker's round trip: one script settles the finished jobs, and claims the next messages.

This is also how a worker hands messages on. An ack's `Settlement` carries the job's next messages,
and lua/dispatch.lua adds them to this queue's outbox in the same step as the ack. This module does
not forward them. After the call, worker/consumer.py wakes worker/outbox_forwarder.py, which
forwards them with storage/outbox.py. ops/ack.py describes the same steps for `ack --then`.
"""

from collections.abc import Sequence
from typing import Literal

from qctl.connection.links import Argument
from qctl.connection.store import Effect
from qctl.models import STATUS_BY_REPLY, Status
from qctl.ops.claim import Claimer, ClaimReply, parse_claim_reply

# These verbs all ack the claim. They differ only in the kind of result that the job produced.
AckVerb = Literal[
    "none",  # there is no result, and the detail is empty
    "whole",  # the detail is the result
    "tail",  # the detail is the end of a result that was too large
    "missing",  # the detail is the reason why the result could not be kept
]
# The job failed. The detail is the reason.
RejectVerb = Literal[
    "reject",  # fail the message for good
    "retry",  # retry the message after its backoff, if it has attempts left
]
# The message goes back without spending an attempt. The detail is a delay in milliseconds.
ReleaseVerb = Literal[
    "release",  # to the front of the queue
    "snooze",  # to the back of the queue
]

# How to settle one claim, as lua/dispatch.lua takes it: the verb, the receipt, the verb's detail,
# and the packed messages that an ack hands on (see format/hand_on.py; empty for none).
Settlement = tuple[AckVerb | RejectVerb | ReleaseVerb, str, Argument, bytes]

# A job that hands on adds data, so no such job is claimed while a server is at maxmemory.
MemoryCheck = Literal[
    "",  # the jobs do not hand on, so claim in any case
    "check",  # claim only if this queue's server is below maxmemory
    "full",  # claim nothing, because the server of a next queue is at maxmemory
]

# Each settlement is 4 arguments, and ElastiCache Serverless allows 3,999 in one command.
MAX_SETTLEMENTS = 900


async def dispatch(
    claimer: Claimer,
    plain_acks: Sequence[str],
    settlements: Sequence[Settlement],
    count: int,
    has_other_claims: bool,
    count_outbox: bool,
    memory_check: MemoryCheck,
) -> tuple[list[Status], ClaimReply, bool]:
    """Settle `plain_acks` and `settlements`, and then claim up to `count` messages.

    `plain_acks` are the receipts of acks that have no result and hand nothing on. See
    `Claimer.script_arguments` for `has_other_claims`. With `count_outbox`, the reply's
    `outstanding` includes the messages in the outbox.

    Returns the statuses of `plain_acks` and then of `settlements`, the reply of the claim, and
    whether a batch's completion was added to the outbox. The list of statuses is shorter if the
    script stopped at its byte limit.
    """
    arguments = claimer.script_arguments(count, has_other_claims)
    arguments += (memory_check, len(plain_acks), *plain_acks)
    for settlement in settlements:
        arguments += settlement
    # Only a call that claims nothing waits for replicas or the disk. If that wait failed, the
    # call would raise, and the worker would never receive its new claims.
    only_settles = count == 0 and bool(plain_acks or settlements)
    effect: Effect = "durable" if only_settles else "writes"
    with_outbox = count_outbox or bool(settlements)
    store = claimer.store
    call = store.build_call("dispatch", arguments, effect, with_outbox=with_outbox)
    statuses, claim_reply, *completion = await store.run(call)
    return (
        [STATUS_BY_REPLY[status] for status in statuses],
        parse_claim_reply(claim_reply),
        bool(completion),
    )
