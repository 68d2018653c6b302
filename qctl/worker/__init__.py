"""Turns a function or a command into a crash-safe worker."""
