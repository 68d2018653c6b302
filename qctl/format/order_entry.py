"""Tickets: a message's place in the order of its key. lua/lib/ordering/order_entries.lua describes them."""

from typing import NamedTuple

FAILED, QUARANTINED = 1, 2  # the scores of such heads in `blocked`


class Ticket(NamedTuple):
    key: str
    due_ms: int
    front: bool
    id: str


def parse(ticket: bytes) -> Ticket:
    key, _, due, front, id = [*ticket.decode(errors="replace").split("\t", 4), *[""] * 4][:5]
    return Ticket(key, int(due) if due.isdecimal() else 0, front == "1", id)
