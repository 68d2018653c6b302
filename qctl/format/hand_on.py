"""The messages that an ack hands on."""

import os
import re
from collections import Counter
from types import EllipsisType

from qctl.errors import InvalidInput
from qctl.format import checks, payload
from qctl.format.keys import check_name
from qctl.models import Payload

_looks_derived = re.compile(r"#[1-9][0-9]*\Z").search


def check_next(source: str, queue: str) -> str:
    if check_name("next queue's name", queue) == source:
        raise InvalidInput(
            f"{source} cannot hand a message on to itself under the same id", "Name another queue."
        )
    return queue


def is_empty(output: object) -> bool:
    """Blank, as for a publish. Output that was cut at the limit may have gone on."""
    if not isinstance(output, bytes | str):
        return output is None
    return len(output) <= checks.PAYLOAD_BYTES and not output.strip()


def encode_output(output: Payload) -> payload.Encoded:
    """Its job is done, so text that only begins like JSON goes on as it is, as in a pipe."""
    try:
        return payload.encode(output)
    except InvalidInput:
        if not isinstance(output, bytes | str):
            raise
        return payload.encode(output, raw=True)


class Handing:
    """The messages of one claim, in order.

    Give the claim's `id` where one claim can hand several messages on to the same queue.
    """

    def __init__(self, source: str, id: str = "") -> None:
        self._id = id
        self._derived: Counter[str] = Counter()  # how many ids were derived, for each queue
        self._source = source
        self._parts: list[bytes] = []
        self._bytes = 0

    def _suffix(self, place: int) -> bytes:
        """What is added to the claim's id. No two pairs of id and place may give the same id.

        So the first message keeps the id only if that id could not have been derived itself.
        """
        if place == 1 and not _looks_derived(self._id):
            return b""
        checks.label("id", f"{self._id}#{place}", checks.ID_BYTES)
        return b"#%d" % place

    def add(
        self,
        queue: str,
        encoded: payload.Encoded,
        id: str | None = None,
        key: str | EllipsisType | None = ...,
    ) -> None:
        """With no `id`, the message gets one that is derived from the claim's."""
        members, digest, _ = encoded
        if id is None or id == self._id:
            check_next(self._source, queue)
        if id is None:
            number = self._derived[queue] + 1
            own = self._suffix(number)
        else:
            number = self._derived[check_name("next queue's name", queue)]
            own = checks.label("id", id, checks.ID_BYTES)
        size = self._bytes + len(members)
        if len(self._parts) >= checks.BATCH_COUNT or (self._parts and size > checks.PAYLOAD_BYTES):
            raise InvalidInput("a job hands on at most 1,000 messages, and 16 MiB in all")
        if key is not None and key is not ...:
            members = payload.with_key(members, key)
        fields = id is None, own, key is ..., payload.fingerprint(digest, False), len(members)
        self._parts.append(b"%s\t%d\t%s\t%d\t%s\t%d\n%s" % (queue.encode(), *fields, members))
        self._derived[queue], self._bytes = number, size

    def __len__(self) -> int:
        return len(self._parts)

    def packed(self, durability: tuple[int, bool] | None) -> bytes:
        """As lua/lib/transfer/ack_and_hand_on.lua takes it."""
        return b"".join([postmark(durability), b"\n", *self._parts])


def postmark(durability: tuple[int, bool] | None) -> bytes:
    """What lua/lib/transfer/outbox.lua needs for a new batch: a nonce, and the durability asked for."""
    return b"%020d\t%d\t%d" % (int.from_bytes(os.urandom(8)), *(durability or (0, False)))
