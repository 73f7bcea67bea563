"""Where a request goes under the environment's proxies and certificates. All servers here are stubs."""

import ipaddress
import os
import socket
import ssl
import sys
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from medagentrx.honest.critic import Critic, CriticError
from tests.honest.critic.stub import SOURCE, concern, review_of, stub

REMOTE = "critic.invalid"


@pytest.fixture(autouse=True)
def _own_network(monkeypatch):
    """No proxy is inherited, and a connection to any host lands on the port's stub."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    connect = socket.create_connection
    monkeypatch.setattr(
        socket, "create_connection", lambda to, *rest, **named: connect(("127.0.0.1", to[1]), *rest, **named)
    )


@pytest.fixture
def server():
    with stub(review_of(concern())) as server:
        yield server


@pytest.fixture
def proxy():
    with stub(review_of()) as proxy:
        proxy.address = f"127.0.0.1:{proxy.server_port}"
        yield proxy


def review(server, host="127.0.0.1"):
    return Critic(server.url.replace("127.0.0.1", host), "small", timeout=10).review(SOURCE)


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
@pytest.mark.parametrize(
    "host", ["127.0.0.1", "127.1", "LocalHost.", "llm.localhost", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0"]
)
def test_source_for_this_machine_passes_no_proxy(monkeypatch, server, proxy, variable, host):
    monkeypatch.setenv(variable, f"http://{proxy.address}")
    review(server, host)
    assert (len(server.requests), len(proxy.requests)) == (1, 0)


def test_another_host_is_reached_as_the_environment_says(monkeypatch, server, proxy):
    monkeypatch.setenv("HTTP_PROXY", f"http://{proxy.address}")
    review(server, REMOTE)
    assert (len(server.requests), len(proxy.requests)) == (0, 1)
    monkeypatch.setenv("NO_PROXY", REMOTE)
    review(server, REMOTE)
    assert (len(server.requests), len(proxy.requests)) == (1, 1)


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("socks5://{}", r"httpx2\[socks\]"),
        ("socks4://{}", "ALL_PROXY"),
        ("http://me:sesame/@{}", "ALL_PROXY"),
    ],
)
def test_an_unusable_proxy_is_named_and_stops_no_local_review(monkeypatch, server, proxy, address, message):
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setenv("ALL_PROXY", address.format(proxy.address))
    with pytest.raises(CriticError, match=message) as caught:
        review(server, REMOTE)
    assert "sesame" not in str(caught.value) and not server.requests
    assert review(server).blocked


def test_a_proxy_that_hangs_up_is_named(monkeypatch, server, proxy):
    proxy.reply = lambda request: None
    monkeypatch.setenv("HTTP_PROXY", f"http://{proxy.address}")
    with pytest.raises(CriticError, match="names a proxy"):
        review(server, REMOTE)


@pytest.mark.parametrize("host", ["127.0.0.1", REMOTE])
def test_plain_http_needs_no_certificates(monkeypatch, tmp_path, server, host):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "gone.pem"))
    assert review(server, host).blocked


def self_signed(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=stub"), timedelta(days=1)
    hosts = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(hosts, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + secret)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


def test_https_trusts_the_named_authority_and_names_a_stale_file(monkeypatch, tmp_path):
    with stub(review_of(concern()), self_signed(tmp_path / "own.pem")) as server:
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "gone.pem"))
        with pytest.raises(CriticError, match=r"SSL_CERT_FILE.*gone\.pem"):
            review(server)
        assert not server.requests
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "own.pem"))
        assert review(server).blocked


def test_a_key_log_that_cannot_be_written_is_named(monkeypatch, tmp_path, server):
    monkeypatch.setenv("SSLKEYLOGFILE", str(tmp_path / "gone" / "keys"))
    with pytest.raises(CriticError, match="SSLKEYLOGFILE"):
        review(server)
