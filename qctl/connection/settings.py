"""The settings of a connection. No other module reads the QCTL_ variables for these settings."""

import os
from dataclasses import dataclass, field

from qctl import redaction
from qctl.connection import urls
from qctl.connection.urls import Endpoint, Password
from qctl.errors import InvalidInput
from qctl.format import checks, keys
from qctl.input import durations
from qctl.models import Duration

_DEFAULT_TIMEOUT_SECONDS = 10
_MAX_REPLICAS = 1000
_MAX_REPLICAS_DIGITS = len(str(_MAX_REPLICAS))
_BOOLEANS = {"0": False, "false": False, "no": False, "1": True, "true": True, "yes": True}


@dataclass(frozen=True)
class Settings:
    url: str = field(repr=False)
    endpoint: Endpoint
    namespace: str
    timeout: float
    replicas: int
    fsync: bool

    def to_environment(self) -> dict[str, str]:
        """Return the environment variables that give another qctl process these settings.

        A password is included only if it is part of the URL.
        """
        return {
            "QCTL_URL": self.url,
            "QCTL_NAMESPACE": self.namespace,
            "QCTL_TIMEOUT": durations.format_exact(max(self.timeout, 0.001)),
            "QCTL_REPLICAS": str(self.replicas),
            "QCTL_FSYNC": "1" if self.fsync else "0",
        }


def resolve(
    url: str | None,
    namespace: str | None,
    password: Password | None,
    timeout: Duration | None,
    replicas: int | None,
    fsync: bool | None,
) -> Settings:
    """Check the settings. An argument that is None comes from the environment, or is a default."""
    if url is None:
        url = os.environ.get("QCTL_URL", urls.DEFAULT_URL)
    if namespace is None:
        namespace = os.environ.get("QCTL_NAMESPACE", "qctl")
    if timeout is None and (given := os.environ.get("QCTL_TIMEOUT")) is not None:
        timeout = parse_timeout("QCTL_TIMEOUT", given)
    if replicas is None:
        replicas = parse_replicas("QCTL_REPLICAS", os.environ.get("QCTL_REPLICAS", "0"))
    if fsync is None:
        fsync = _BOOLEANS.get(os.environ.get("QCTL_FSYNC", "0").lower())
        if fsync is None:
            raise InvalidInput("QCTL_FSYNC must be 1 or 0")

    if not isinstance(url, str):
        raise InvalidInput(f"the URL must be a string, not {type(url).__name__}")
    if not (password is None or isinstance(password, str | bytes) or callable(password)):
        raise InvalidInput("the password must be a string, or a function that returns one")
    if type(replicas) not in (int, bool) or not 0 <= replicas <= _MAX_REPLICAS:
        raise InvalidInput(
            f"the number of replicas must be a whole number from 0 to {_MAX_REPLICAS:,}"
        )
    checks.flags(fsync=fsync)
    endpoint = urls.parse(url, password, os.environ.get("QCTL_PASSWORD"))
    # Register every password, so that it is redacted from the reasons that jobs produce.
    tls_key_password = (endpoint.tls or {}).get("ssl_password")
    for secret in (endpoint.password, endpoint.sentinel_password, tls_key_password):
        redaction.register_password(secret)
    redaction.register_url_passwords(url)
    # Jobs inherit QCTL_PASSWORD, even if this connection does not use that password.
    redaction.register_password(os.environ.get("QCTL_PASSWORD"))
    if timeout is None:
        timeout = endpoint.timeout or _DEFAULT_TIMEOUT_SECONDS
    return Settings(
        url=url,
        endpoint=endpoint,
        namespace=keys.check_name("namespace", namespace),
        timeout=checks.seconds("timeout", timeout, allow_zero=False),
        replicas=int(replicas),
        fsync=bool(fsync),
    )


def parse_timeout(source: str, text: str) -> float:
    """`source` is the flag or the variable that an error names."""
    try:
        return durations.parse(text)
    except InvalidInput as error:
        raise InvalidInput(f"{source}: {error.cause}", error.hint) from None


def parse_replicas(source: str, text: str) -> int:
    """`source` is the flag or the variable that an error names."""
    if not (text.isascii() and text.isdigit() and len(text) <= _MAX_REPLICAS_DIGITS):
        raise InvalidInput(f"{source} must be a whole number")
    return int(text)
