"""Remembers millions of values, in 12 bytes each."""

from collections import defaultdict
from hashlib import sha1


class Seen:
    """A set that can hold a value more than once. It keeps 108 bits of each one's digest."""

    def __init__(self) -> None:
        self._buckets: defaultdict[int, bytearray] = defaultdict(bytearray)

    def _place(self, value: bytes) -> tuple[bytearray, bytes]:
        digest = sha1(value, usedforsecurity=False).digest()
        return self._buckets[digest[0] << 4 | digest[1] & 15], digest[2:14]

    def __contains__(self, value: bytes) -> bool:
        bucket, digest = self._place(value)
        return digest in bucket

    def count(self, value: bytes) -> int:
        bucket, digest = self._place(value)
        return bucket.count(digest)

    def add(self, value: bytes, once: bool = False) -> bool:
        """Returns whether it was added: with `once`, a value that is there is not."""
        bucket, digest = self._place(value)
        if once and digest in bucket:
            return False
        bucket += digest
        return True

    def take(self, value: bytes) -> bool:
        """Remove one copy. Returns whether there was any."""
        bucket, digest = self._place(value)
        if (at := bucket.find(digest)) >= 0:
            del bucket[at : at + len(digest)]
        return at >= 0
