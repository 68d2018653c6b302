"""An id's record in the index. lua/lib/index/index_record.lua describes its text."""

from typing import NamedTuple

OWN_FIELD = b"\0qctl:"  # how the fields of `ids` begin that are no ids


class Record(NamedTuple):
    """`head` is empty for a message that was not published under its id.

    Each of the `places` is a letter and a handle. `ending` is "" while a message lives, and for a
    record of format 1 or 2. `detail` is the queue of a move, or "tracked" after "done".
    """

    head: bytes = b""
    places: tuple[bytes, ...] = ()
    ending: str = ""
    detail: str = ""

    @property
    def published_ms(self) -> int:
        time = self.head.rpartition(b" ")[2]
        return int(time) if time.isdigit() and len(time) < 20 else 0


def parse(stored: bytes | None) -> Record:
    head, *lines = (stored or b"").split(b"\n")
    places = tuple(line for line in lines if line[:1] != b"=")
    last_line = lines[-1][1:] if lines and not places else b""
    ending, _, detail = last_line.decode(errors="replace").partition(" ")
    return Record(head, places, ending, detail)
