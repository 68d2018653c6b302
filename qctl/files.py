"""Opens the files that qctl writes payloads to."""

import os


def private_opener(path: str, flags: int) -> int:
    """An `opener` for `open`. It creates files that only their owner can read and write."""
    return os.open(path, flags, 0o600)
