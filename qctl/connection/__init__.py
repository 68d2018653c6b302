"""Reaches Redis through redis-py's connections, and never sends a write twice."""
