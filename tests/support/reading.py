"""Feeds bytes to the readers of qctl.input, in chunks of any size."""

import io

from qctl.input.stream import InputStream


class Trickle(io.BytesIO):
    """Gives its start at once, as a file does, and then a few bytes a read."""

    def __init__(self, data, chunk, start):
        super().__init__(data)
        self.sizes = [chunk, start or chunk]

    def read1(self, size):
        return super().read1(self.sizes[self.tell() == 0])


def records(reader, data, *arguments, chunk=1 << 18, start=0, encoding=None):
    file = Trickle(data.encode() if isinstance(data, str) else data, chunk, start)
    return [
        each for some in reader(InputStream(file, encoding=encoding), *arguments) for each in some
    ]


def read(*arguments, **options):
    """Each record's bytes or, in place of a bad one, its line."""
    found = records(*arguments, **options)
    return [data if isinstance(data, bytes) else line for line, _, data in found]
