"""Talks to Redis through redis-py's connections, and never resends a write that may have run.

From the top down: a `Store` runs scripts on one queue's keys. A `Transport` runs commands, with
retries and redirects. A `Router` chooses the server. A `Link` is one connection to a server.
"""
