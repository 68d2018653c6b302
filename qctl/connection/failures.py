"""Sorts what redis-py raises into "did not run", "was refused" and "may have run"."""

import re
import ssl

from redis import exceptions

from qctl.connection.urls import Address
from qctl.errors import QctlError, Refused, Unavailable

BROKEN = (exceptions.RedisError, OSError)

# Replies that mean "not now": the server has not run the command. Redis 6.2 wraps those that a
# script meets at its first write in text of its own, where the code follows a dash.
_NOT_READY = re.compile(
    r"(?:^|: -)(?:TRYAGAIN|CLUSTERDOWN|MASTERDOWN|LOADING|READONLY|NOREPLICAS|BUSY)\b"
    r"|while the cluster is down|max number of clients"
)
_FULL = re.compile(r"(?:^|: -)OOM\b")
_BAD_LOGIN = re.compile(r"^(?:NOAUTH|WRONGPASS|AUTH|invalid password|Client sent AUTH)\b")
_DENIED = re.compile(r"^NOPERM|ACL failure|The user executing the script")
_OWN_WORDS = re.compile(r"\[qctl\](.*)\[/qctl\]", re.DOTALL)


class NotReady(Exception):
    """The command did not run, and may work later or elsewhere."""


def is_reply(error: Exception) -> bool:
    """Whether the server answered with this error, rather than the connection failing."""
    return isinstance(error, exceptions.ResponseError)


def is_lack_of_command(error: Exception) -> bool:
    """Whether a reply may mean just that this command is unknown, removed or denied."""
    return not (_NOT_READY.search(text := text_of(error)) or _BAD_LOGIN.search(text))


def text_of(error: Exception) -> str:
    return str(error).removeprefix("ERR ").rstrip(". ")


def of_reply(error: Exception) -> NotReady | Refused:
    text = text_of(error)
    if own := _OWN_WORDS.search(text):
        cause, separator, hint = own[1].rpartition(". Nothing was changed. ")
        return Refused(cause, separator[2:] + hint)
    if _NOT_READY.search(text):
        return NotReady(text)
    if _BAD_LOGIN.search(text):
        return Refused(
            "Redis refused the login: the user or the password is wrong, missing or not expected",
            "Give the password in QCTL_PASSWORD, --password-file or the URL.",
        )
    if _FULL.search(text):
        return Refused(
            "Redis is out of memory (maxmemory), and stored nothing from this step",
            "Claims, settlements and reclaims still run: consume or purge, or raise maxmemory.",
        )
    if _DENIED.search(text):
        return Refused(
            f"Redis denied permission: {text}",
            "qctl's docs/reference/connections.md has the ACL it needs.",
        )
    return Refused(f"Redis refused: {text}")


def of_connecting(error: Exception, address: Address) -> NotReady | QctlError:
    if is_reply(error):
        return of_reply(error)
    # A certificate that one side refuses will not get better within the timeout.
    origin = error if isinstance(error, ssl.SSLError) else error.__cause__ or error.__context__
    if isinstance(origin, ssl.SSLError) and not isinstance(origin, ssl.SSLEOFError):
        return Unavailable(
            f"TLS with {address} failed: {origin}",
            "Check the URL's scheme and its ssl_ca_certs, ssl_certfile and ssl_keyfile.",
        )
    return NotReady(getattr(origin, "strerror", None) or text_of(error))
