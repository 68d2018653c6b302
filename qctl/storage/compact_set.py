"""A multiset that can remember millions of values, in 12 bytes each."""

from collections import defaultdict
from hashlib import sha1

_DIGEST_BYTES = 12


class CompactMultiset:
    """A set that can contain a value more than once. It stores hashes, so it cannot be iterated.

    12 bits of a value's SHA-1 choose a bucket, and 96 more bits are appended to that bucket. With
    108 bits, a false match is too unlikely to matter.
    """

    def __init__(self) -> None:
        self._buckets: defaultdict[int, bytearray] = defaultdict(bytearray)

    def _bucket_and_digest(self, value: bytes) -> tuple[bytearray, bytes]:
        digest = sha1(value, usedforsecurity=False).digest()
        bucket_number = (digest[0] << 4) | (digest[1] & 0xF)
        return self._buckets[bucket_number], digest[2 : 2 + _DIGEST_BYTES]

    def __contains__(self, value: bytes) -> bool:
        bucket, digest = self._bucket_and_digest(value)
        return digest in bucket

    def count(self, value: bytes) -> int:
        bucket, digest = self._bucket_and_digest(value)
        return bucket.count(digest)

    def add(self, value: bytes, if_absent: bool = False) -> bool:
        """Add a copy of `value`, and return whether it was added.

        With `if_absent`, a value that is already present is not added again.
        """
        bucket, digest = self._bucket_and_digest(value)
        if if_absent and digest in bucket:
            return False
        bucket += digest
        return True

    def remove_one(self, value: bytes) -> bool:
        """Remove one copy of `value`, and return whether there was one."""
        bucket, digest = self._bucket_and_digest(value)
        offset = bucket.find(digest)
        if offset < 0:
            return False
        del bucket[offset : offset + _DIGEST_BYTES]
        return True
