"""Receipts: the time of the claim in microseconds, a nonce and an index."""

import re

from qctl.errors import InvalidInput

_is_receipt = re.compile(r"[0-9]{16}-[0-9a-f]{8}-[0-9]{3}").fullmatch


def check_receipt(receipt: str) -> str:
    if not isinstance(receipt, str):
        hint = "Unpack a list of claims, as in ack(*claims)."
        raise InvalidInput(f"a {type(receipt).__name__} is neither a claim nor a receipt", hint)
    if not _is_receipt(receipt):
        raise InvalidInput(
            f"'{receipt[:80]}' is not a receipt" if receipt else "a receipt is empty",
            "Give the receipt that claim printed, not the message's id.",
        )
    return receipt


def claimed_at(receipt: str) -> int:
    """When a receipt was issued, in milliseconds. 0 if it is not one of qctl's."""
    return int(receipt[:13]) if _is_receipt(receipt) else 0
