"""Reads and writes the structures that a queue keeps in Redis."""
