"""Encodes the messages of a hand-on for lua/lib/transfer/decode_next_messages.lua.

A hand-on is an ack that also publishes the next messages to other queues, as with `--then`.
"""

import os
import re
from types import EllipsisType

from qctl.errors import InvalidInput
from qctl.format import checks, payload
from qctl.format.keys import check_name
from qctl.models import Payload

# A derived id is the claim's id followed by a number, as in "atlas#2".
_has_derived_suffix = re.compile(r"#[1-9][0-9]*\Z").search


def check_next_queue(source: str, queue: str) -> str:
    """Check that the queue `source` can hand a message on to `queue` under the same id."""
    if check_name("next queue's name", queue) == source:
        raise InvalidInput(
            f"{source} cannot hand a message on to itself under the same id",
            "Name another queue, or give the next message its own id.",
        )
    return queue


def is_blank_output(output: object) -> bool:
    """Whether a job's output is None or only white space, so that there is nothing to hand on.

    Output over the payload limit never counts as blank, because it may have been truncated.
    """
    if not isinstance(output, bytes | str):
        return output is None
    return len(output) <= checks.MAX_PAYLOAD_BYTES and not output.strip()


def encode_output(output: Payload) -> payload.EncodedPayload:
    """Encode a job's output as the payload of the next message.

    A publish refuses text that begins like JSON and is not valid. Here the job has already run, so
    such text is passed on as opaque bytes, as a shell pipe would pass it.
    """
    try:
        return payload.encode(output)
    except InvalidInput:
        if not isinstance(output, bytes | str):
            raise
        return payload.encode(output, raw=True)


class HandOnMessages:
    """Collects the messages that one claim hands on, in order.

    `source` is the claim's queue. `id` is the id of the claimed message. It is needed only if the
    claim can hand several messages on to the same queue.
    """

    def __init__(self, source: str, id: str = "") -> None:
        self._source = source
        self._claimed_id = id
        # By the next queue's name, as bytes. A child pickles this object for its worker, which
        # could not unpickle a name that is a member of the application's own enum.
        self._derived_id_counts: dict[bytes, int] = {}
        self._encoded_messages: list[bytes] = []
        self._total_bytes = 0

    def _id_suffix(self, number: int) -> bytes:
        """The suffix that derives the id of a queue's message `number` from the claimed id.

        Two different claims must never derive the same id. So the first message has no suffix only
        if the claimed id does not itself look like a derived id.
        """
        if number == 1 and not _has_derived_suffix(self._claimed_id):
            return b""
        checks.identifier("id", f"{self._claimed_id}#{number}", checks.MAX_ID_BYTES)
        return b"#%d" % number

    def add(
        self,
        queue: str,
        encoded: payload.EncodedPayload,
        id: str | None = None,
        key: str | EllipsisType | None = ...,
    ) -> None:
        """Add a message for `queue`.

        Without an `id`, the message's id is derived from the claimed id. By default the message
        inherits the claim's ordering key. With `key=None` it has no ordering key.
        """
        members, digest, _ = encoded
        if id is None or id == self._claimed_id:
            check_next_queue(self._source, queue)
        else:
            check_name("next queue's name", queue)
        queue_name = queue.encode()
        derived_number = self._derived_id_counts.get(queue_name, 0) + 1
        if id is None:
            id_or_suffix = self._id_suffix(derived_number)
        else:
            id_or_suffix = checks.identifier("id", id, checks.MAX_ID_BYTES)

        count = len(self._encoded_messages)
        total_bytes = self._total_bytes + len(members)
        if count >= checks.CHUNK_COUNT or (count and total_bytes > checks.MAX_PAYLOAD_BYTES):
            raise InvalidInput("a job can hand on at most 1,000 messages, and 16 MiB in total")
        if key is not None and key is not ...:
            members = payload.with_ordering_key(members, key)

        derives_id = id is None
        inherits_key = key is ...
        fingerprint = payload.fingerprint(digest, priority=False)
        header = (queue_name, derives_id, id_or_suffix, inherits_key, fingerprint, len(members))
        self._encoded_messages.append(b"%s\t%d\t%s\t%d\t%s\t%d\n" % header + members)
        self._total_bytes = total_bytes
        if derives_id:
            self._derived_id_counts[queue_name] = derived_number

    def __len__(self) -> int:
        return len(self._encoded_messages)

    def pack(self, transfer_options: bytes) -> bytes:
        """All the messages as one argument for lua/lib/transfer/decode_next_messages.lua.

        `transfer_options` is the result of `nonce_and_durability`.
        """
        return b"".join([transfer_options, b"\n", *self._encoded_messages])


def nonce_and_durability(durability: tuple[int, bool] | None) -> bytes:
    """The argument from which lua/lib/transfer/outbox.lua creates a transfer.

    It is NONCE, REPLICAS and FSYNC, joined by tabs. The random nonce makes the transfer's token
    unique. Whoever forwards the transfer must wait for that many replicas and for that fsync.
    """
    replicas, fsync = durability or (0, False)
    return b"%020d\t%d\t%d" % (int.from_bytes(os.urandom(8)), replicas, fsync)
