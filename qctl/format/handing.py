"""The messages that an ack hands on."""

import os
from collections import Counter
from types import EllipsisType

from qctl.errors import InvalidInput
from qctl.format import checks, payload
from qctl.format.keys import check_name
from qctl.models import Payload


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
    """Of one claim, in order."""

    def __init__(self, source: str, id: str = "") -> None:
        self._id = id
        self._kept: Counter[str] = Counter()  # how many keep that id, in each queue
        self._source = source
        self._parts: list[bytes] = []
        self._bytes = 0

    def add(
        self,
        queue: str,
        encoded: payload.Encoded,
        id: str | None = None,
        key: str | EllipsisType | None = ...,
    ) -> None:
        """With no `id` it keeps the claim's, to which a queue's second message adds "#2"."""
        members, digest, _ = encoded
        if id is None or id == self._id:
            check_next(self._source, queue)
        if id is None:
            number = self._kept[queue] + 1
            own = b"#%d" % number if number > 1 else b""
            if own:
                checks.label("id", self._id + own.decode(), checks.ID_BYTES)
        else:
            number = self._kept[check_name("next queue's name", queue)]
            own = checks.label("id", id, checks.ID_BYTES)
        size = self._bytes + len(members)
        if len(self._parts) >= checks.BATCH_COUNT or (self._parts and size > checks.PAYLOAD_BYTES):
            raise InvalidInput("a job hands on at most 1,000 messages, and 16 MiB in all")
        if key is not None and key is not ...:
            members = payload.with_key(members, key)
        fields = id is None, own, key is ..., payload.fingerprint(digest, False), len(members)
        self._parts.append(b"%s\t%d\t%s\t%d\t%s\t%d\n%s" % (queue.encode(), *fields, members))
        self._kept[queue], self._bytes = number, size

    def __len__(self) -> int:
        return len(self._parts)

    def packed(self, durability: tuple[int, bool] | None) -> bytes:
        """As lua/lib/hand_on.lua takes it."""
        return b"".join([postmark(durability), b"\n", *self._parts])


def postmark(durability: tuple[int, bool] | None) -> bytes:
    """What lua/lib/outbox.lua needs for a new batch: a nonce, and the durability asked for."""
    return b"%020d\t%d\t%d" % (int.from_bytes(os.urandom(8)), *(durability or (0, False)))
