"""TLS where servers are found by address, and their certificates hold names."""

import asyncio
import ssl

import pytest
import trustme

import qctl as library
from qctl.testing.sandbox import HOST, free_port, wait_until
from tests.support.processes import qctl, run


def options_for(folder):
    files = {"ca-cert": "ca.pem", "cert": "own.pem", "key": "own.pem"}
    options = [
        x for kind, name in files.items() for x in (f"--tls-{kind}-file", f"{folder}/{name}")
    ]
    return [*options, "--tls-auth-clients", "no"]


@pytest.fixture
def certified(tmp_path):
    """Server options for a certificate that holds only the name localhost."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    own = authority.issue_cert("localhost").private_key_and_cert_chain_pem
    own.write_to_path(tmp_path / "own.pem")
    return options_for(tmp_path)


def publish_everywhere(url):
    """Through both kinds of link."""
    names = [f"q{n}" for n in range(10)]

    async def publish():
        async with library.aio.connect(url) as client:
            return [await client.queue(name).publish("x") for name in names]

    asyncio.run(publish())
    with library.connect(url) as client:
        return [(view.name, view.summary.pending) for view in client.inspect()] == [
            (name, 1) for name in names
        ]


def test_a_cluster(box, certified, tmp_path):
    ports = [free_port() for _ in range(3)]
    nodes = [
        box.server(
            "--cluster-enabled", "yes", "--tls-cluster", "yes", "--tls-port", str(p), *certified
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
    trust = f"{ports[0]}?ssl_ca_certs={tmp_path}/ca.pem"
    assert publish_everywhere(f"rediss://localhost:{trust}")
    assert "mismatch" in qctl("inspect", "-u", f"rediss://{HOST}:{trust}", code=6).err


@pytest.mark.parametrize("is_impostor", [False, True])
def test_sentinel(box, certified, tmp_path, is_impostor):
    port, sentinel_port, own = free_port(), free_port(), certified.copy()
    if is_impostor:
        other = trustme.CA()
        other.issue_cert("other.example").private_key_and_cert_chain_pem.write_to_path(
            tmp_path / "other.pem"
        )
        other.cert_pem.write_to_path(tmp_path / "ca.pem", append=True)
        own = [option.replace("own.pem", "other.pem") for option in certified]
    box.server("--tls-port", str(port), *own)
    (config := box.folder / "sentinel.conf").write_text(f"sentinel monitor main {HOST} {port} 1\n")
    secure = "--tls-port", str(sentinel_port), "--tls-replication", "yes", *certified
    box.server(str(config), "--sentinel", *secure)
    url = f"rediss+sentinel://localhost:{sentinel_port}/main?ssl_ca_certs={tmp_path}/ca.pem"
    if is_impostor:
        assert "mismatch" in qctl("inspect", "-u", url, code=6).err
    else:
        assert publish_everywhere(url)


def test_an_own_authority_that_is_too_plain_for_python_3_13(box, tmp_path, monkeypatch):
    """Made as Redis's own script makes them: the authority has no key usage."""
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
    box.server("--tls-port", str(port), *options_for(tmp_path))

    def as_in_3_13():
        context = create()
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_in_3_13)
    url = f"rediss://localhost:{port}?ssl_cert_reqs=CERT_REQUIRED"
    assert publish_everywhere(f"{url}&ssl_ca_certs={tmp_path}/ca.pem&ssl_min_version=TLSv1_3")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))  # as one of the system's
    with library.connect(url) as client, pytest.raises(library.Unavailable, match="verify failed"):
        client.queues()
    with library.connect(url.replace("REQUIRED", "NONE")) as client:
        assert len(client.queues()) == 10
