"""Parses connection URLs. Errors never quote the URL, because any part may be from a password."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn
from urllib.parse import quote, unquote

from qctl.errors import InvalidInput

DEFAULT_URL = "redis://127.0.0.1:6379/0"

# A function is called for each new connection, so it can return a token that expires.
Password = str | bytes | Callable[[], str | bytes]

_REDIS_PORT = 6379
_SENTINEL_PORT = 26379
_MAX_PORT = 65535

_URL = re.compile(
    # The scheme, such as unix, redis, rediss, valkey+cluster or sentinel. It must not be empty.
    r"(?:(?P<unix>unix|socket|(?:redis|valkey)\+(?:socket|unix))"
    r"|(?:(?:redis|valkey)(?P<tls>s)?[-+]?)?(?P<mode>cluster|sentinel)?)(?<=[a-z])://"
    r"(?:(?P<user>[^:/?#]*)(?::(?P<password>[^/?#]*))?@)?"
    r"(?P<hosts>[^/?#]*)(?P<path>[^?#]*)(?:\?(?P<query>[^#]*))?(?P<fragment>#.*)?",
    re.IGNORECASE,
)
# What separates two hosts in Celery's "sentinel://a:26379/0;sentinel://b:26379/0".
_CELERY_SENTINEL_SEPARATOR = re.compile(r"(?:/[0-9]*)?;sentinel://(?:[^@;]*@)?")
# Azure's form: "HOST:PORT,password=...,ssl=True".
_AZURE_CONNECTION_STRING = re.compile(r"(?P<address>[\w.-]+:[0-9]+)(?P<options>(?:,\w+=[^,]*)+)")
_HOST = re.compile(
    r"(?:\[(?P<ipv6>[0-9a-fA-F:.]+(?:%\w+)?)\]|(?P<name>(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?))?"
    r"(?::(?P<port>[0-9]{1,5}))?",
    re.ASCII,
)
_TLS_FILES = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")
_TLS_OPTIONS = (*_TLS_FILES, "ssl_ca_data", "ssl_password", "ssl_ciphers", "ssl_min_version")
_SYNONYMS = {
    "virtual_host": "db",
    "database": "db",
    "defaultdatabase": "db",
    "user": "username",
    "tls": "ssl",
}
_RESEND_OPTIONS = ("retry", "retry_on_timeout", "retry_on_error", "cluster_error_retry_attempts")
_FALSE_VALUES = ("", "0", "f", "false", "n", "no", "none", "off", "[]")
_ENCODE_HINT = "Percent-encode / ? # and @ in a password, or give it in QCTL_PASSWORD."


class Address(NamedTuple):
    """A host and a port. For a Unix socket, `host` is the path and `port` is 0."""

    host: str
    port: int

    def __str__(self) -> str:
        if not self.port:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Endpoint:
    """A parsed URL. If `master` is set, `addresses` are the sentinels that monitor that master."""

    addresses: tuple[Address, ...]
    db: int = 0
    master: str | None = None
    username: str | None = None
    password: Password | None = field(default=None, repr=False)
    sentinel_username: str | None = None
    sentinel_password: str | None = field(default=None, repr=False)
    tls: dict[str, str] | None = field(default=None, repr=False)
    timeout: float | None = None


def parse(
    url: str, password: Password | None = None, fallback_password: str | None = None
) -> Endpoint:
    """Parse a URL.

    The password is the first that exists of: `password`, the URL's own, and `fallback_password`.
    """
    url = _normalize(url)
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
    path = match["path"]
    query = match["query"] or ""
    mode = (match["mode"] or "").lower()
    if match["fragment"] or (not match["unix"] and "@" in match["hosts"] + path + query):
        _refuse("has a stray @ or #", _ENCODE_HINT)
    options = _parse_options(query)

    master = None
    db = path.strip("/")
    if match["unix"]:
        if match["hosts"] or len(path) < 2:
            _refuse("names no socket", "Write unix:///path/to/redis.sock, with three slashes.")
        addresses = [Address(_unquote(path), port=0)]
        db = ""
    else:
        default_port = _SENTINEL_PORT if mode == "sentinel" else _REDIS_PORT
        addresses = [_parse_address(host, default_port) for host in match["hosts"].split(",")]
    if len(addresses) > 1 and not mode:
        _refuse("lists several hosts", "Use redis+cluster:// or redis+sentinel://.")
    if mode == "sentinel":
        master = options.get("master_name")
        # The path is usually /MASTER/DB. In Celery's sentinel://HOST/0, it is only the database.
        is_celery_path = url.lower().startswith("sentinel") and db.isdigit()
        if not master and not is_celery_path:
            quoted_master, _, db = db.partition("/")
            master = _unquote(quoted_master)
        if not master:
            _refuse("names no master", "Write redis+sentinel://HOSTS/MASTER, or add ?master_name=.")

    db = options.get("db") or db or "0"
    if not re.fullmatch("[0-9]{1,9}", db):
        _refuse("has a database that is not a number", "The namespace goes in --namespace.")
    has_tls = not match["unix"] and (match["tls"] or _is_enabled(options, "ssl"))
    if not has_tls and any(re.match("(ssl|tls).", name) for name in options):
        _refuse("has TLS options, but no TLS scheme", "Use rediss://.")
    password = (
        password
        or _unquote(match["password"] or "")
        or options.get("password")
        or fallback_password
    )
    username = _unquote(match["user"] or "") or options.get("username")
    if username and not password and match["password"] is None:
        _refuse(
            "has a user but no password",
            "Write USER:PASSWORD@, :PASSWORD@, or USER:@ for a user that needs none.",
        )
    return Endpoint(
        addresses=tuple(addresses),
        db=int(db),
        master=master,
        username=username,
        password=password,
        sentinel_username=options.get("sentinel_username"),
        sentinel_password=options.get("sentinel_password"),
        tls=_parse_tls_options(options) if has_tls else None,
        timeout=_parse_timeout(options),
    )


def _normalize(url: str) -> str:
    """Rewrite Celery's list of sentinels, or Azure's connection string, as an ordinary URL."""
    url = _CELERY_SENTINEL_SEPARATOR.sub(",", url.strip())
    if match := _AZURE_CONNECTION_STRING.fullmatch(url):
        query = quote(match["options"].removeprefix(","), safe="=,").replace(",", "&")
        return f"redis://{match['address']}?{query}"
    return url


def _refuse(problem: str, hint: str = "") -> NoReturn:
    raise InvalidInput(f"the URL {problem}", hint)


def _unquote(quoted: str) -> str:
    text = unquote(quoted, errors="surrogateescape")
    if "\0" in text:
        _refuse("contains a NUL byte")
    return text


def _parse_address(text: str, default_port: int) -> Address:
    match = _HOST.fullmatch(text)
    if not match or not 0 < int(match["port"] or default_port) <= _MAX_PORT:
        _refuse("has a host or a port that is not valid", _ENCODE_HINT)
    host = match["ipv6"] or match["name"]
    if not host:
        _refuse("names no host", "Is a variable unset?")
    return Address(host, int(match["port"] or default_port))


def _parse_options(query: str) -> dict[str, str]:
    """Parse the query. No option is passed to redis-py, so unknown options have no effect."""
    options = {}
    for pair in query.split("&"):
        if pair:
            name, _, value = pair.partition("=")
            name = name.lower()
            options[_SYNONYMS.get(name, name)] = _unquote(value)
    for name in _RESEND_OPTIONS:
        if _is_enabled(options, name):
            _refuse(f"has {name}, which would send a write twice", "Leave that option out.")
    return options


def _is_enabled(options: dict[str, str], name: str, default: str = "") -> bool:
    return options.get(name, default).lower() not in _FALSE_VALUES


def _parse_timeout(options: dict[str, str]) -> float | None:
    if not _is_enabled(options, "socket_timeout"):
        return None
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]*)?|\.[0-9]+", options["socket_timeout"]):
        _refuse("has a socket_timeout that is not a number of seconds")
    return float(options["socket_timeout"])


def _parse_tls_options(options: dict[str, str]) -> dict[str, str]:
    tls = {name: options[name] for name in _TLS_OPTIONS if options.get(name)}
    for name in _TLS_FILES:
        if name in tls and not os.access(tls[name], os.R_OK):
            _refuse(f"names a file in {name} that cannot be read")
    if "ssl_keyfile" in tls and "ssl_certfile" not in tls:
        _refuse("has ssl_keyfile without ssl_certfile")
    if any(_is_enabled(options, name) for name in options if name.startswith("ssl_validate_ocsp")):
        _refuse("asks for an OCSP check, which qctl cannot make")
    # The value may also be written as "ssl.CERT_NONE", or as that constant's number.
    _, _, cert_reqs = options.get("ssl_cert_reqs", "required").lower().rpartition("cert_")
    if cert_reqs not in ("required", "optional", "none", "2", "1", "0"):
        _refuse("has an ssl_cert_reqs other than required, optional or none")
    verifies = cert_reqs not in ("none", "0")  # to a client, optional is the same as required
    checks_name = verifies and _is_enabled(options, "ssl_check_hostname", "true")
    return tls | {
        "ssl_cert_reqs": "required" if verifies else "none",
        "ssl_check_hostname": "true" if checks_name else "false",
    }
