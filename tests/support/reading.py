"""Feeds bytes to the readers of qctl.input, in chunks of any size."""

import io

from qctl.input.stream import InputStream


class Trickle(io.BytesIO):
    """A file whose first read returns `start` bytes, and each later read `chunk` bytes.

    If `start` is 0, the first read also returns `chunk` bytes.
    """

    def __init__(self, data, chunk, start):
        super().__init__(data)
        self.first_size, self.later_size = start or chunk, chunk

    def read1(self, size):
        return super().read1(self.first_size if self.tell() == 0 else self.later_size)


def records(reader, data, *arguments, chunk=1 << 18, start=0, encoding=None):
    """Run `reader` over `data`, and return the records of all its batches in one list."""
    file = Trickle(data.encode() if isinstance(data, str) else data, chunk, start)
    return [
        record
        for batch in reader(InputStream(file, encoding=encoding), *arguments)
        for record in batch
    ]


def read(*arguments, **options):
    """Like `records`, but return each good record's bytes and each bad record's line number."""
    found = records(*arguments, **options)
    return [data if isinstance(data, bytes) else line for line, _, data in found]
