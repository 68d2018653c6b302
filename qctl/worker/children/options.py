"""The options that apply only to a worker that has children."""

from dataclasses import dataclass

from qctl.errors import InvalidInput
from qctl.format import checks
from qctl.input import sizes

_MIN_MEMORY_BYTES = 1024**2  # no program fits in less, so a smaller number lacks its unit


@dataclass(frozen=True)
class ChildOptions:
    processes: int | None
    recycle_after: int | None
    max_memory: int | None  # in bytes
    reload: bool

    def __post_init__(self) -> None:
        checks.flags(reload=self.reload)
        if self.processes is not None:
            checks.whole_number("number of processes", self.processes, checks.CHUNK_COUNT)
        if self.recycle_after is not None:
            checks.whole_number("recycle-after", self.recycle_after)


def memory_in_bytes(size: int | str | None) -> int | None:
    """Check `max_memory`, which is a number of bytes or text such as "512M"."""
    if size is None:
        return None
    count = sizes.parse(size) if isinstance(size, str) else checks.whole_number("max-memory", size)
    if count < _MIN_MEMORY_BYTES:
        raise InvalidInput(
            f"a memory limit of {count:,} bytes is too small for any program",
            "Give the size with its unit, as in 512M.",
        )
    return count
