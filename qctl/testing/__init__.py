"""Helps to test programs that use qctl: a private server, and a way to run a queue's jobs."""

from importlib import import_module

# pytest imports this module as a plugin wherever qctl is installed. So each name is imported only
# on first use, and even `typing` is not imported.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from qctl.testing.jobs import run_jobs, run_jobs_async
    from qctl.testing.sandbox import Sandbox
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'qctl.testing' has no attribute {name!r}")
        module = "sandbox" if name == "Sandbox" else "jobs"
        return getattr(import_module(f"qctl.testing.{module}"), name)


pytest_plugins = ["qctl.testing.fixtures"]

__all__ = ["Sandbox", "run_jobs", "run_jobs_async"]
