"""Sets up TLS in the same way for blocking and asyncio links, on every release of Python."""

import ipaddress
import ssl
from collections.abc import Mapping

from qctl.connection.urls import Address, Endpoint
from qctl.errors import InvalidInput

# OpenSSL's X509_V_ERR_HOSTNAME_MISMATCH and X509_V_ERR_IP_ADDRESS_MISMATCH.
_NAME_MISMATCH_CODES = (62, 64)


def create_context(options: Mapping[str, str]) -> ssl.SSLContext:
    """Make a context from `Endpoint.tls`. Reads the files each time, as certificates rotate."""
    context = ssl.create_default_context()
    context.check_hostname = options["ssl_check_hostname"] == "true"
    if options["ssl_cert_reqs"] == "none":
        context.verify_mode = ssl.CERT_NONE
    ca_file = options.get("ssl_ca_certs")
    ca_path = options.get("ssl_ca_path")
    ca_data = options.get("ssl_ca_data")
    if ca_file or ca_path or ca_data:
        # From 3.13 on, Python refuses some CA certificates that redis-cli accepts, such as those
        # without a key usage extension. If the user has named the CA, skip those strict checks.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.load_verify_locations(ca_file, ca_path, ca_data)
    if "ssl_certfile" in options:
        context.load_cert_chain(
            certfile=options["ssl_certfile"],
            keyfile=options.get("ssl_keyfile"),
            password=options.get("ssl_password", ""),
        )
    if "ssl_ciphers" in options:
        context.set_ciphers(options["ssl_ciphers"])
    if version := options.get("ssl_min_version"):
        context.minimum_version = _parse_version(version)
    return context


def _parse_version(text: str) -> ssl.TLSVersion:
    """Accepts forms such as "TLSv1_2", "ssl.TLSVersion.TLSv1_2" and "771"."""
    _, _, name = text.rpartition("TLSVersion.")
    for version in ssl.TLSVersion:
        if name in (version.name, str(version.value)):
            return version
    raise InvalidInput("the URL has an ssl_min_version other than TLSv1_2 or TLSv1_3")


def acceptable_names(endpoint: Endpoint, address: Address, announced_name: str | None) -> list[str]:
    """Return the names that a server's certificate may match, the likeliest first.

    Clusters and sentinels announce IP addresses, but certificates usually contain host names. So
    for an IP address that is not in the URL, the certificate may also match the host name that the
    server announces, or any host name in the URL.
    """
    url_hosts = [each.host for each in endpoint.addresses]
    if endpoint.tls is None or not _is_ip_address(address.host) or address.host in url_hosts:
        return [address.host]
    hostnames = [name for name in (announced_name, *url_hosts) if name and not _is_ip_address(name)]
    return list(dict.fromkeys([*hostnames, address.host]))


def is_name_mismatch(error: BaseException | None) -> bool:
    """Whether the error, or any of its causes, is a certificate that is for another name."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return error.verify_code in _NAME_MISMATCH_CODES
    return error is not None and is_name_mismatch(error.__cause__ or error.__context__)


def _is_ip_address(host: str) -> bool:
    try:
        return bool(ipaddress.ip_address(host))
    except ValueError:
        return False
