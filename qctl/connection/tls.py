"""TLS, the same for both kinds of link and for every release of Python and redis-py."""

import ipaddress
import ssl
from collections.abc import Mapping

from qctl.connection.urls import Address, Endpoint
from qctl.errors import InvalidInput

_MISMATCHES = (62, 64)  # OpenSSL's codes for a certificate of another name, and of another address


def context(options: Mapping[str, str]) -> ssl.SSLContext:
    """It reads the files anew, since certificates are rotated."""
    context = ssl.create_default_context()
    context.check_hostname = options["ssl_check_hostname"] == "true"
    if options["ssl_cert_reqs"] == "none":
        context.verify_mode = ssl.CERT_NONE
    authority = [options.get(f"ssl_ca_{kind}") for kind in ("certs", "path", "data")]
    if any(authority):
        # From 3.13 on, Python refuses authorities that redis-cli accepts, such as one without a key
        # usage. One that the user has named is trusted as it is.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.load_verify_locations(*authority)
    if "ssl_certfile" in options:
        key, password = options.get("ssl_keyfile"), options.get("ssl_password", "")
        context.load_cert_chain(options["ssl_certfile"], key, password)
    if "ssl_ciphers" in options:
        context.set_ciphers(options["ssl_ciphers"])
    if version := options.get("ssl_min_version"):
        known = {key: each for each in ssl.TLSVersion for key in (each.name, str(each.value))}
        if not (least := known.get(version.rpartition("TLSVersion.")[2])):
            raise InvalidInput("the URL has an ssl_min_version other than TLSv1_2 or TLSv1_3")
        context.minimum_version = least
    return context


def names(endpoint: Endpoint, address: Address, announced: str | None) -> list[str]:
    """What a server's certificate may be for, likeliest first.

    Clusters and sentinels give addresses, and certificates hold names. So a server that the URL
    does not name may also answer for the name that it announces, or for any in the URL.
    """
    given = [each.host for each in endpoint.addresses]
    if endpoint.tls is None or not _is_address(address.host) or address.host in given:
        return [address.host]
    others = [name for name in (announced, *given) if name and not _is_address(name)]
    return list(dict.fromkeys([*others, address.host]))


def is_mismatch(error: BaseException | None) -> bool:
    if isinstance(error, ssl.SSLCertVerificationError):
        return error.verify_code in _MISMATCHES
    return error is not None and is_mismatch(error.__cause__ or error.__context__)


def _is_address(host: str) -> bool:
    try:
        return bool(ipaddress.ip_address(host))
    except ValueError:
        return False
