"""A whole database as JSON, and back. Bytes are written as Latin-1, which keeps every one."""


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


def restore(node, database):
    def send(*words):
        node.execute_command(*(word.encode("latin-1") for word in words))

    for key, content in database.items():
        for entry in content.get("list", ()):
            send("RPUSH", key, entry)
        for field, value in content.get("hash", {}).items():
            send("HSET", key, field, value)
        for member, score in content.get("zset", {}).items():
            send("ZADD", key, score, member)
        for entry, fields in content.get("stream", {}).items():
            send("XADD", key, entry, *(word for pair in fields.items() for word in pair))
