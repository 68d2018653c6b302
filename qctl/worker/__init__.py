"""Turns a function or a command into a crash-safe worker."""

from qctl.worker.handler import Worker
from qctl.worker.job import Job

__all__ = ["Job", "Worker"]
