"""Parses connection URLs. No error quotes any part of one: it may be part of a password."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn
from urllib.parse import quote, unquote

from qctl.errors import InvalidInput

DEFAULT_URL = "redis://127.0.0.1:6379/0"

# A function is asked anew for each connection, so that it can give a token that expires.
Password = str | bytes | Callable[[], str | bytes]

_URL = re.compile(
    r"(?:(?P<unix>unix|socket|(?:redis|valkey)\+(?:socket|unix))"
    r"|(?:(?:redis|valkey)(?P<tls>s)?[-+]?)?(?P<mode>cluster|sentinel)?)(?<=[a-z])://"
    r"(?:(?P<user>[^:/?#]*)(?::(?P<password>[^/?#]*))?@)?"
    r"(?P<hosts>[^/?#]*)(?P<path>[^?#]*)(?:\?(?P<query>[^#]*))?(?P<fragment>#.*)?",
    re.IGNORECASE,
)
_NEXT_SENTINEL = re.compile(r"(?:/[0-9]*)?;sentinel://(?:[^@;]*@)?")  # as Celery lists them
_CONNECTION_STRING = re.compile(r"([\w.-]+:[0-9]+)((?:,\w+=[^,]*)+)")  # as Azure shows it
_HOST = re.compile(
    r"(?:\[([0-9a-fA-F:.]+(?:%\w+)?)\]|((?:[\w-]{1,63}\.)*[\w-]{1,63}\.?))?(?::([0-9]{1,5}))?",
    re.ASCII,
)
_TLS_FILES = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")
_TLS_OPTIONS = (*_TLS_FILES, "ssl_ca_data", "ssl_password", "ssl_ciphers", "ssl_min_version")
_SYNONYMS = dict.fromkeys(("virtual_host", "database", "defaultdatabase"), "db")
_SYNONYMS |= {"user": "username", "tls": "ssl"}
_REPLAYS = ("retry", "retry_on_timeout", "retry_on_error", "cluster_error_retry_attempts")
_OFF = ("", "0", "f", "false", "n", "no", "none", "off", "[]")
_ENCODE_HINT = "Percent-encode / ? # and @ in a password, or give it in QCTL_PASSWORD."


class Address(NamedTuple):
    """A host and a port, or a socket's path and 0."""

    host: str
    port: int

    def __str__(self) -> str:
        if not self.port:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Endpoint:
    """What a URL says. With `master`, the addresses are those of sentinels."""

    addresses: tuple[Address, ...]
    db: int = 0
    master: str | None = None
    username: str | None = None
    password: Password | None = field(default=None, repr=False)
    sentinel_username: str | None = None
    sentinel_password: str | None = field(default=None, repr=False)
    tls: dict[str, str] | None = field(default=None, repr=False)
    timeout: float | None = None


def parse(url: str, password: Password | None = None, fallback: str | None = None) -> Endpoint:
    """Parse a URL. `password` replaces the one in it, and `fallback` serves if it has none."""
    url = _NEXT_SENTINEL.sub(",", url.strip())
    if words := _CONNECTION_STRING.fullmatch(url):
        url = f"redis://{words[1]}?{quote(words[2][1:], '=,').replace(',', '&')}"
    if re.search(r";(redis|valkey)s?://", url):
        _refuse("lists several servers to fail over to", "Give one, or use redis+sentinel://.")
    if re.match(r"[^:]*[\s=\"'](redis|valkey|unix)", url):
        _refuse("has a quote, a variable's name or a command before it", "Give just the URL.")
    match = _URL.fullmatch(url)
    if not match:
        _refuse(
            "is empty" if not url else "has no scheme that qctl knows",
            "Use redis://, rediss://, valkey://, unix://, redis+cluster:// or redis+sentinel://.",
        )
    path, query, mode = match["path"], match["query"] or "", (match["mode"] or "").lower()
    if match["fragment"] or (not match["unix"] and "@" in match["hosts"] + path + query):
        _refuse("has a stray @ or #", _ENCODE_HINT)
    options = _options(query)

    master, db = None, path.strip("/")
    if match["unix"]:
        if match["hosts"] or len(path) < 2:
            _refuse("names no socket", "Write unix:///path/to/redis.sock, with three slashes.")
        addresses, db = [Address(_text(path), 0)], ""
    else:
        port = 26379 if mode == "sentinel" else 6379
        addresses = [_address(host, port) for host in match["hosts"].split(",")]
    if len(addresses) > 1 and not mode:
        _refuse("lists several hosts", "Use redis+cluster:// or redis+sentinel://.")
    if mode == "sentinel" and not (master := options.get("master_name")):
        is_celerys = url.lower().startswith("sentinel") and db.isdigit()
        name, _, db = ("" if is_celerys else db).partition("/")
        master = _text(name) or _refuse(
            "names no master", "Write redis+sentinel://HOSTS/MASTER, or add ?master_name=."
        )

    db = options.get("db") or db or "0"
    if not re.fullmatch("[0-9]{1,9}", db):
        _refuse("has a database that is not a number", "The namespace goes in --namespace.")
    has_tls = not match["unix"] and (match["tls"] or _is_on(options, "ssl"))
    if not has_tls and any(re.match("(ssl|tls).", name) for name in options):
        _refuse("has TLS options, but no TLS scheme", "Use rediss://.")
    password = password or _text(match["password"] or "") or options.get("password") or fallback
    username = _text(match["user"] or "") or options.get("username")
    if username and not password and match["password"] is None:
        _refuse(
            "has a user but no password",
            "Write USER:PASSWORD@, :PASSWORD@, or USER:@ for a user that needs none.",
        )
    return Endpoint(
        tuple(addresses),
        int(db),
        master,
        username,
        password,
        options.get("sentinel_username"),
        options.get("sentinel_password"),
        _tls(options) if has_tls else None,
        _timeout(options),
    )


def _refuse(problem: str, hint: str = "") -> NoReturn:
    raise InvalidInput(f"the URL {problem}", hint)


def _text(quoted: str) -> str:
    text = unquote(quoted, errors="surrogateescape")
    return _refuse("holds a NUL byte") if "\0" in text else text


def _address(text: str, default_port: int) -> Address:
    match = _HOST.fullmatch(text)
    if not match or not 0 < int(match[3] or default_port) < 65536:
        _refuse("has a host or a port that is not valid", _ENCODE_HINT)
    if not (match[1] or match[2]):
        _refuse("names no host", "Is a variable unset?")
    return Address(match[1] or match[2], int(match[3] or default_port))


def _options(query: str) -> dict[str, str]:
    """None is passed on to redis-py, so one that qctl does not know has no effect."""
    pairs = (pair.partition("=") for pair in query.split("&") if pair)
    options = {_SYNONYMS.get(name.lower(), name.lower()): _text(value) for name, _, value in pairs}
    for name in _REPLAYS:
        if _is_on(options, name):
            _refuse(f"has {name}, which would send a write twice", "Leave that option out.")
    return options


def _is_on(options: dict[str, str], name: str, default: str = "") -> bool:
    return options.get(name, default).lower() not in _OFF


def _timeout(options: dict[str, str]) -> float | None:
    if not _is_on(options, "socket_timeout"):
        return None
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]*)?|\.[0-9]+", options["socket_timeout"]):
        _refuse("has a socket_timeout that is not a number of seconds")
    return float(options["socket_timeout"])


def _tls(options: dict[str, str]) -> dict[str, str]:
    tls = {name: options[name] for name in _TLS_OPTIONS if options.get(name)}
    for name in _TLS_FILES:
        if name in tls and not os.access(tls[name], os.R_OK):
            _refuse(f"names a file in {name} that cannot be read")
    if "ssl_keyfile" in tls and "ssl_certfile" not in tls:
        _refuse("has ssl_keyfile without ssl_certfile")
    if any(_is_on(options, name) for name in options if name.startswith("ssl_validate_ocsp")):
        _refuse("asks for an OCSP check, which qctl cannot make")
    demand = options.get("ssl_cert_reqs", "required").lower().rpartition("cert_")[2]
    if demand not in ("required", "optional", "none", "2", "1", "0"):
        _refuse("has an ssl_cert_reqs other than required, optional or none")
    verifies = demand not in ("none", "0")  # to a client, optional is the same as required
    checks_name = verifies and _is_on(options, "ssl_check_hostname", "true")
    return tls | {
        "ssl_cert_reqs": "required" if verifies else "none",
        "ssl_check_hostname": "true" if checks_name else "false",
    }
