"""Parses an id's record in the index, which is the Redis hash `ids`.

lua/lib/index/index_record.lua describes the text of a record.
"""

from typing import NamedTuple

# The hash `ids` also stores the index's own counters, in fields that begin with this prefix.
INTERNAL_FIELD_PREFIX = b"\0qctl:"

_MAX_TIME_DIGITS = 19


class IndexRecord(NamedTuple):
    """What the index stores about one id.

    `publish_info` is the fingerprint and the time of the publish. It is empty for a message that
    was published without an id.

    `locations` has one item for each live message with this id: a letter for the part of the queue,
    followed by the message's handle in that part.

    `final_state` is "" while a message is live, and for a record of format 1 or 2. `detail` is the
    target queue after "moved", or "tracked" after "done".

    `batch_number` is the number of the id's batch, or "". `is_tick` is true for a message that a
    schedule has published.
    """

    publish_info: bytes = b""
    locations: tuple[bytes, ...] = ()
    final_state: str = ""
    detail: str = ""
    batch_number: str = ""
    is_tick: bool = False

    @property
    def published_ms(self) -> int:
        """The time of the publish, or 0 if the record has none."""
        time = self.publish_info.rpartition(b" ")[2]
        return int(time) if time.isdigit() and len(time) <= _MAX_TIME_DIGITS else 0


def parse(stored: bytes | None) -> IndexRecord:
    """Parse a value of the hash `ids`. None, for an unknown id, gives an empty record."""
    first_line, *lines = (stored or b"").split(b"\n")
    locations = tuple(line for line in lines if line[:1] != b"=")
    final_state = detail = ""
    if lines and not locations:
        final_state, _, detail = lines[-1][1:].decode(errors="replace").partition(" ")
    publish_info, _, tag = first_line.rpartition(b" ")
    if tag[:1] not in (b"#", b"@"):
        return IndexRecord(first_line, locations, final_state, detail)
    batch_number = tag[1:].decode(errors="replace")
    return IndexRecord(publish_info, locations, final_state, detail, batch_number, tag == b"@")
