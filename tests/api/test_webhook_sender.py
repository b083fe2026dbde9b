"""Addresses that may not be called are judged as a function. Every connection here goes to a receiver on loopback."""

import asyncio
import shutil
import socket
import ssl
import subprocess
import threading

import httpx
import pytest

from app.api import webhook_sender
from app.api.webhook_sender import addresses_of, check_url, is_allowed, post
from app.errors import Invalid
from tests.support.receiver import receiving
from tests.support.server import require


def resolving(monkeypatch, *answers):
    """Each lookup of hooks.test gets the next of these lists of addresses."""
    left, real = list(answers), socket.getaddrinfo

    def getaddrinfo(host, *arguments, **named):
        if host not in (b"hooks.test", "hooks.test"):
            return real(host, *arguments, **named)
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, 0)) for address in left.pop(0)]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)


@pytest.mark.parametrize(
    "address",
    [
        *("169.254.0.1", "169.254.255.254", "fe80::1", "fe80::1%eth0", "febf::1", "0.0.0.0", "::", "224.0.0.1"),
        *("::ffff:169.254.1.1", "::169.254.1.1", "64:ff9b::169.254.1.1", "2002:a9fe:101::", "fd00:ec2::254"),
    ],
)
def test_link_local_addresses_are_refused_however_they_are_wrapped(address):
    assert not is_allowed(address)


@pytest.mark.parametrize("address", ["127.0.0.1", "::1", "10.1.2.3", "192.0.2.1", "2001:db8::1", "::ffff:10.0.0.1"])
def test_loopback_private_and_public_addresses_are_allowed(address):
    assert is_allowed(address)


@pytest.mark.parametrize(
    "url",
    [
        *("http://169.254.1.1/", "http://2851995905/", "http://0xa9fe0101/", "http://[fe80::1]/", "https://0/"),
        *("ftp://example.com", "file:///hook", "example.com/hook", "http://", "http://a:99999", "http://a:0"),
        *("http://a b/", "http://a/\0", "http://a/\r\nX: 1"),
    ],
)
def test_a_url_is_refused_as_it_is_given(url):
    with pytest.raises(Invalid):
        check_url(url)


def test_a_name_is_refused_if_any_of_its_addresses_is(monkeypatch):
    resolving(monkeypatch, ["192.0.2.1"], ["192.0.2.1", "169.254.1.1"])
    assert addresses_of(httpx.URL("http://hooks.test/")) == ["192.0.2.1"]
    with pytest.raises(Invalid, match=r"169\.254\.1\.1"):
        addresses_of(httpx.URL("http://hooks.test/"))


def test_the_call_goes_to_the_address_that_was_judged_and_through_no_proxy(monkeypatch):
    """A second lookup would find no answer left."""
    resolving(monkeypatch, ["127.0.0.1"])
    with receiving() as receiver, receiving() as proxy:
        monkeypatch.delenv("no_proxy", raising=False)
        monkeypatch.delenv("NO_PROXY", raising=False)
        monkeypatch.setenv("http_proxy", proxy.url)
        host = f"hooks.test:{receiver.server_port}"
        assert asyncio.run(post(f"http://bot:pass@{host}/in?token=1", {}, b"{}"))["delivered"]
    (call,) = receiver.calls
    assert (call.path, call.headers["host"], call.headers["authorization"]) == (
        "/in?token=1",
        host,
        "Basic Ym90OnBhc3M=",
    )
    assert proxy.calls == []


def test_a_redirect_is_a_failure():
    with receiving(lambda _: 307) as receiver:
        attempt = asyncio.run(post(receiver.url, {}, b"{}"))
    assert (attempt["delivered"], attempt["status"], len(receiver.calls)) == (False, 307, 1)


def test_a_receiver_that_never_answers_is_given_up_on(monkeypatch):
    monkeypatch.setattr(webhook_sender, "TIMEOUT_SECONDS", 0.3)
    over = threading.Event()
    with receiving(lambda _: over.wait(60) and 204) as receiver:
        assert "in time" in asyncio.run(post(receiver.url, {}, b"{}"))["error"]
        over.set()


def test_the_certificate_is_verified_against_the_name(monkeypatch, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = [require(shutil.which("openssl"), "openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes"]
    names = ["-subj", "/CN=hooks.test", "-addext", "subjectAltName=DNS:hooks.test"]
    subprocess.run([*command, *names, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    monkeypatch.setattr(webhook_sender, "_certificates", webhook_sender._certificates.__wrapped__)
    resolving(monkeypatch, ["127.0.0.1"])
    with receiving(tls=tls) as receiver:
        assert asyncio.run(post(f"https://hooks.test:{receiver.server_port}/", {}, b"{}"))["delivered"]
        assert "certificate" in asyncio.run(post(f"https://127.0.0.1:{receiver.server_port}/", {}, b"{}"))["error"]
    assert len(receiver.calls) == 1
