"""Finds the writes in the Lua, and rewrites a file with one removed or with all of them logged."""

import re
from typing import NamedTuple

_COMMANDS = (
    "DEL DECR DECRBY EXPIRE HDEL HINCRBY HSET HSETNX INCR INCRBY LPOP LPUSH LREM LSET LTRIM "
    "PERSIST PEXPIRE PEXPIREAT RENAMENX RPOP RPUSH SADD SET SREM UNLINK XACK XADD XCLAIM XDEL "
    "XGROUP ZADD ZREM ZREMRANGEBYRANK"
)
# A write is a call of one of those commands. Any call that is a statement of its own counts too,
# because it must be there for its side effect.
_WRITE = re.compile(
    rf'\b(redis\.p?call|bounds\.call_chunked)\((?:[^,(]+ and )?"(?:{"|".join(_COMMANDS.split())})"'
    r"|(?<![,({]\n)^ *((?!function\b)[\w.]+)\(",
    re.MULTILINE,
)
# The functions that are called as a statement, but do not write to Redis.
_WRITES_NOTHING = re.compile(
    r"error|unpack|call|math\..*|table\..*|(queue|guard)\.(open|check_types|check_key_type|refuse)"
    r"|features\.(check|open)|(policy|limits)\.read"
)


class Write(NamedTuple):
    """One write. `start` and `end` are the offsets of the called function's name in the file."""

    file: str
    line: int
    text: str
    start: int
    end: int

    def __str__(self):
        return f"{self.file}:{self.line}: {self.text}"


def find(root):
    for path in sorted((root / "lua").rglob("*.lua")):
        source = path.read_text()
        for match in _WRITE.finditer(source):
            start, end = match.span(match.lastindex)
            line = source.count("\n", 0, start) + 1
            text = source.splitlines()[line - 1].strip()
            if not (text.startswith("--") or _WRITES_NOTHING.fullmatch(source[start:end])):
                yield Write(str(path.relative_to(root)), line, text, start, end)


def with_write_removed(source, write):
    """Replace the write with a function that returns 1, as most successful writes do."""
    edited = f"{source[: write.start]}removed{source[write.end :]}"
    return f"local function removed() return 1 end\n{edited}"


def with_writes_logged(source, numbered):
    """Make each write put its number in the server's log. `numbered` has (number, write) pairs."""
    for number, write in reversed(numbered):
        name = source[write.start : write.end]
        source = f"{source[: write.start]}logged({number}, {name}){source[write.end :]}"
    logged = 'local function logged(n, f) redis.log(redis.LOG_WARNING, "write " .. n) return f end'
    return f"{logged}\n{source}"
