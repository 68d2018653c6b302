"""Validates and reads receipts.

A receipt is the time of the claim in microseconds, a random nonce and an index, joined by hyphens.
"""

import re

from qctl.errors import InvalidInput

_is_receipt = re.compile(r"[0-9]{16}-[0-9a-f]{8}-[0-9]{3}").fullmatch

# Receipts, delay tokens and outbox tokens all begin with the time in microseconds. Their first 13
# digits are the time in milliseconds.
MICROSECOND_DIGITS = 16
MILLISECOND_DIGITS = 13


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


def claim_time_ms(receipt: str) -> int:
    """The time of the claim in milliseconds, or 0 if `receipt` is not a valid receipt."""
    return int(receipt[:MILLISECOND_DIGITS]) if _is_receipt(receipt) else 0
