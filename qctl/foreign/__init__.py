"""Reads and changes the Redis keys of other queue systems. Start with `system.py`."""
