"""TLS where a cluster or a sentinel gives a server's IP address, but the certificate has a name."""

import asyncio
import ssl

import pytest
import trustme

import qctl as library
from qctl.testing.sandbox import HOST, free_port, wait_until
from tests.support.processes import qctl, run


def server_tls_options(folder):
    files = {"ca-cert": "ca.pem", "cert": "own.pem", "key": "own.pem"}
    options = [
        x for kind, name in files.items() for x in (f"--tls-{kind}-file", f"{folder}/{name}")
    ]
    return [*options, "--tls-auth-clients", "no"]


@pytest.fixture
def tls_options(tmp_path):
    """Server options for a certificate that has only the name localhost. The CA is in ca.pem."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    certificate = authority.issue_cert("localhost").private_key_and_cert_chain_pem
    certificate.write_to_path(tmp_path / "own.pem")
    return server_tls_options(tmp_path)


def can_publish_and_inspect(url):
    """Publish to ten queues with the asyncio client, and count with the blocking client."""
    names = [f"q{n}" for n in range(10)]

    async def publish():
        async with library.aio.connect(url) as client:
            return [await client.queue(name).publish("x") for name in names]

    asyncio.run(publish())
    with library.connect(url) as client:
        return [(view.name, view.summary.pending) for view in client.inspect()] == [
            (name, 1) for name in names
        ]


def test_cluster_nodes_are_verified_against_the_host_name_in_the_url(box, tls_options, tmp_path):
    ports = [free_port() for _ in range(3)]
    nodes = [
        box.server(
            "--cluster-enabled", "yes", "--tls-cluster", "yes", "--tls-port", str(p), *tls_options
        )
        for p in ports
    ]
    for n, node in enumerate(nodes):
        node.command("CLUSTER", "SET-CONFIG-EPOCH", n + 1)
        node.command("CLUSTER", "ADDSLOTS", *range(n * 16384 // 3, (n + 1) * 16384 // 3))
    for node in nodes:
        for port in ports:
            node.command("CLUSTER", "MEET", HOST, port)
    wait_until(lambda: all(b"state:ok" in n.command("CLUSTER", "INFO") for n in nodes), "a cluster")
    port_and_ca = f"{ports[0]}?ssl_ca_certs={tmp_path}/ca.pem"
    assert can_publish_and_inspect(f"rediss://localhost:{port_and_ca}")
    assert "mismatch" in qctl("inspect", "-u", f"rediss://{HOST}:{port_and_ca}", code=6).err


@pytest.mark.parametrize("is_impostor", [False, True])
def test_a_sentinels_primary_is_verified_against_the_host_name_in_the_url(
    box, tls_options, tmp_path, is_impostor
):
    port, sentinel_port, primary_options = free_port(), free_port(), tls_options.copy()
    if is_impostor:
        other_ca = trustme.CA()
        other_ca.issue_cert("other.example").private_key_and_cert_chain_pem.write_to_path(
            tmp_path / "other.pem"
        )
        other_ca.cert_pem.write_to_path(tmp_path / "ca.pem", append=True)
        primary_options = [option.replace("own.pem", "other.pem") for option in tls_options]
    box.server("--tls-port", str(port), *primary_options)
    (config := box.folder / "sentinel.conf").write_text(f"sentinel monitor main {HOST} {port} 1\n")
    sentinel_options = "--tls-port", str(sentinel_port), "--tls-replication", "yes", *tls_options
    box.server(str(config), "--sentinel", *sentinel_options)
    url = f"rediss+sentinel://localhost:{sentinel_port}/main?ssl_ca_certs={tmp_path}/ca.pem"
    if is_impostor:
        assert "mismatch" in qctl("inspect", "-u", url, code=6).err
    else:
        assert can_publish_and_inspect(url)


def test_a_private_ca_without_key_usage_is_accepted_on_python_3_13(box, tmp_path, monkeypatch):
    """Redis's own script for test certificates also makes a CA without the key usage extension."""
    key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    script = f"""
        openssl req -x509 {key} -keyout ca.key -subj /CN=authority -out ca.pem
        echo subjectAltName=DNS:localhost >names
        openssl req {key} -keyout own.pem -subj /CN=server |
            openssl x509 -req -CA ca.pem -CAkey ca.key -CAcreateserial -extfile names >cert.pem
        cat cert.pem >>own.pem
    """
    run(["sh", "-ec", script], cwd=tmp_path)
    port, create = free_port(), ssl.create_default_context
    box.server("--tls-port", str(port), *server_tls_options(tmp_path))

    def create_strict_context_as_in_3_13():
        context = create()
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", create_strict_context_as_in_3_13)
    url = f"rediss://localhost:{port}?ssl_cert_reqs=CERT_REQUIRED"
    assert can_publish_and_inspect(f"{url}&ssl_ca_certs={tmp_path}/ca.pem&ssl_min_version=TLSv1_3")
    monkeypatch.setenv(
        "SSL_CERT_FILE", str(tmp_path / "ca.pem")
    )  # now the CA counts as a system CA
    with library.connect(url) as client, pytest.raises(library.Unavailable, match="verify failed"):
        client.queues()
    with library.connect(url.replace("REQUIRED", "NONE")) as client:
        assert len(client.queues()) == 10
