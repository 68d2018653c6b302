"""Converts a Redis database to JSON and back, and compares listings with recorded listings.

Bytes are decoded as Latin-1, which can represent every byte.
"""

import json

from tests.support import servers


def _text(value):
    if isinstance(value, dict):
        return {_text(key): _text(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_text, value))
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def dump(node):
    """Return the whole database in the form `{KEY: {TYPE: CONTENT}}`."""
    readers = {
        "list": lambda key: node.lrange(key, 0, -1),
        "hash": node.hgetall,
        "zset": lambda key: dict(node.zrange(key, 0, -1, withscores=True)),
        "stream": lambda key: dict(node.xrange(key)),
    }
    kinds = {key: node.type(key).decode() for key in sorted(node.keys())}
    return _text({key: {kind: readers[kind](key)} for key, kind in kinds.items()})


def restore(rig, database):
    """Write the result of `dump` to the rig's server or cluster."""

    def send(command, key, *words):
        with servers.client(servers.port_of_key(rig.seed_port, key.encode("latin-1"))) as node:
            node.execute_command(command, *(word.encode("latin-1") for word in (key, *words)))

    for key, content in database.items():
        for entry in content.get("list", ()):
            send("RPUSH", key, entry)
        for field, value in content.get("hash", {}).items():
            send("HSET", key, field, value)
        for member, score in content.get("zset", {}).items():
            send("ZADD", key, score, member)
        for entry, fields in content.get("stream", {}).items():
            send("XADD", key, entry, *(word for pair in fields.items() for word in pair))


def records(path):
    """Parse a JSON Lines file."""
    return list(map(json.loads, path.read_text().splitlines()))


def listing(rig):
    """Return the record of each message in the queue, with its payload."""
    return rig.run("inspect", "--since", "2000-01-01", "--payloads").records


def assert_kept(released, current):
    """Assert that each released record is still there, in order. New fields are allowed."""
    for old, new in zip(released, current, strict=True):
        assert old == {field: new[field] for field in old}


def exported_fields(messages):
    """Reduce a listing to what an export and an import keep. A claimed message becomes pending."""
    fields = ("id", "attempt", "encoding", "payload", "due_at", "reason", "key", "blocking")
    return sorted(
        json.dumps([message["state"].replace("claimed", "pending"), *map(message.get, fields)])
        for message in messages
    )
