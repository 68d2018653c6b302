"""Reads and writes the structures that a queue keeps in Redis."""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from qctl.storage import filters as filters
    from qctl.storage import journal as journal
    from qctl.storage import listing as listing
    from qctl.storage import summary as summary
    from qctl.storage import worker_reports as worker_reports
else:

    def __getattr__(name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return import_module(f"qctl.storage.{name}")
