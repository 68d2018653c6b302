"""Opens the files that qctl writes payloads to."""

import os


def private_opener(path: str, flags: int) -> int:
    """An `opener` for `open`. Only its owner can read a file that this creates."""
    return os.open(path, flags, 0o600)
