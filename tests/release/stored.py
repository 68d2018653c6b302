"""A whole database as JSON, and back. Bytes are written as Latin-1, which keeps every one."""

import json

from tests.support import servers


def _text(value):
    if isinstance(value, dict):
        return {_text(key): _text(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_text, value))
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def dump(node):
    readers = {
        "list": lambda key: node.lrange(key, 0, -1),
        "hash": node.hgetall,
        "zset": lambda key: dict(node.zrange(key, 0, -1, withscores=True)),
        "stream": lambda key: dict(node.xrange(key)),
    }
    kinds = {key: node.type(key).decode() for key in sorted(node.keys())}
    return _text({key: {kind: readers[kind](key)} for key, kind in kinds.items()})


def restore(rig, database):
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
    return list(map(json.loads, path.read_text().splitlines()))


def listing(rig):
    return rig.run("inspect", "--since", "2000-01-01", "--payloads").records


def assert_kept(released, current):
    """Each released record is still there, in order. A current record may have more fields."""
    for then, now in zip(released, current, strict=True):
        assert then == {field: now[field] for field in then}


def essence(messages):
    """What an export and an import keep of a listing. A claimed message becomes pending."""
    fields = ("id", "attempt", "encoding", "payload", "due_at", "reason", "key", "blocking")
    return sorted(
        json.dumps([message["state"].replace("claimed", "pending"), *map(message.get, fields)])
        for message in messages
    )
