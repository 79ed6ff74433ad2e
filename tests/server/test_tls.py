"""TLS, for HTTP and gRPC."""

import shutil
import signal
import socket
import ssl
import subprocess

import numpy as np
import pytest
import tritonclient.http
from gevent import ssl as gevent_ssl
from harness import GRPC, PATIENCE, PYPLEX, Client, Gate, Server, place, read_reply, wait_until
from test_generate import stream_request, texts
from test_grpc import connect
from test_grpc import make_input as make_grpc_input
from test_tritonclient import make_input
from tritonclient.utils import InferenceServerException


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    """NAME.pem and NAME.key for some certificates for loopback, each of which signs itself."""
    folder = tmp_path_factory.mktemp("pems")
    for name in ("first", "second", "client"):
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        command += f" -subj /CN={name} -addext subjectAltName=IP:127.0.0.1,DNS:localhost"
        command += f" -keyout {name}.key -out {name}.pem"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


def identity(pems, name="first"):
    return ["--tls-cert", pems / f"{name}.pem", "--tls-key", pems / f"{name}.key"]


@pytest.fixture(scope="module")
def secure(files, pems, tmp_path_factory):
    folder = tmp_path_factory.mktemp("secure")
    place(files / "double.pt", folder / "double.pt")
    for method in ("words", "gated"):
        place(
            files / "clients.pt", folder / f"{method}.pt", method=method, request_timeout=PATIENCE
        )
    with Server("--model-repository", folder, "-n", 1, *identity(pems), *GRPC) as server:
        yield server


def curl(server, *options):
    command = ["curl", "-fs", "--noproxy", "*", *options, f"{server.url}/v2/health/live"]
    return subprocess.run(command, capture_output=True, timeout=PATIENCE).returncode == 0


def is_live_over_grpc(server, authority, **options):
    with connect(server, ssl=True, root_certificates=authority, **options) as client:
        try:
            return client.is_server_live(client_timeout=PATIENCE)
        except InferenceServerException:
            return False


def tls_socket(server, pems):
    context = ssl.create_default_context(cafile=pems / "first.pem")
    return context.wrap_socket(server.socket(), server_hostname="127.0.0.1")


def test_https(secure, pems):
    assert secure.url.startswith("https://") and curl(secure, "--cacert", pems / "first.pem")
    assert curl(secure, "--cacert", pems / "first.pem", "--tls-max", "1.2")
    assert not curl(secure, "--cacert", pems / "second.pem")
    array = np.arange(2 << 20, dtype=np.float32)
    with tritonclient.http.InferenceServerClient(
        f"localhost:{secure.port}",
        network_timeout=PATIENCE,
        ssl=True,
        ssl_context_factory=lambda **_: gevent_ssl.create_default_context(
            cafile=pems / "first.pem"
        ),
    ) as client:
        for size in (1, array.size, 1):
            result = client.infer("double", [make_input("x", array[:size])])
            np.testing.assert_array_equal(result.as_numpy("output_0"), 2 * array[:size])


def test_streams_and_leaving(secure, pems, tmp_path):
    assert texts(secure, "words", text="a|b") == ["a", "b"]
    with tls_socket(secure, pems) as stream:
        # Two requests in one record, of which the second is never announced by the socket.
        stream.sendall(stream_request("words", text="a") + b"GET /absent HTTP/1.1\r\n\r\n")
        received = b""
        while b"404" not in received:
            received += (part := stream.recv(4096))
            assert part
        gate = Gate(tmp_path / "shut")
        stream.sendall(stream_request("gated", gate=str(gate.path)))
        gate.wait_until_reached()
    secure.wait_for("inference", model="gated", status=499)


def test_what_is_not_tls(secure, pems):
    assert "speaks TLS" in Client(secure.port).get("/v2").error(400)
    with secure.socket() as stream:
        stream.sendall(b"\x16\x03\x01\x00\x05hello")
        stream.shutdown(socket.SHUT_WR)
        while stream.recv(4096):
            pass
    with tls_socket(secure, pems) as stream:
        stream.sendall(b"hello\r\n\r\n")
        assert "not valid HTTP" in read_reply(stream).error(400)


@pytest.mark.grpc
def test_grpc(secure, pems):
    with connect(secure, ssl=True, root_certificates=pems / "first.pem") as client:
        assert (
            client.infer("double", [make_grpc_input("x", np.float32([2]))]).as_numpy("output_0")
            == 4
        )
    assert not is_live_over_grpc(secure, pems / "second.pem")
    with connect(secure) as plain, pytest.raises(InferenceServerException):
        plain.is_server_live()
    assert all(line.startswith("{") for line in secure.log_path.read_text().splitlines())


def test_client_certificates(pems, tmp_path):
    options = [*identity(pems), "--tls-client-ca", pems / "client.pem", *GRPC]
    with Server("--model-repository", tmp_path, *options) as server:
        for name, is_let_in in ((None, False), ("second", False), ("client", True)):
            chain, key = (pems / f"{name}.pem", pems / f"{name}.key") if name else (None, None)
            own = ["--cert", chain, "--key", key] if name else []
            assert curl(server, "--cacert", pems / "first.pem", *own) == is_let_in
            if GRPC:
                own = {"certificate_chain": chain, "private_key": key}
                assert is_live_over_grpc(server, pems / "first.pem", **own) == is_let_in


def test_sighup_reloads_and_a_bad_pair_changes_nothing(pems, tmp_path):
    def install(certificate, key):
        shutil.copy(pems / f"{certificate}.pem", tmp_path / "own.pem")
        shutil.copy(pems / f"{key}.key", tmp_path / "own.key")

    def shows(name):
        authority = pems / f"{name}.pem"
        return curl(server, "--cacert", authority) and (
            not GRPC or is_live_over_grpc(server, authority)
        )

    install("first", "first")
    with (
        Server("--model-repository", tmp_path, *identity(tmp_path, "own"), *GRPC) as server,
        tls_socket(server, pems) as opened,
    ):
        install("second", "first")
        server.process.send_signal(signal.SIGHUP)
        assert "does not hold the key" in server.wait_for("tls_reload_failed")["error"]
        install("second", "second")
        assert shows("first")
        server.process.send_signal(signal.SIGHUP)
        server.wait_for("tls_reloaded")
        wait_until(lambda: shows("second"))
        opened.sendall(b"GET /v2 HTTP/1.1\r\n\r\n")
        assert read_reply(opened).status == 200


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("--tls-cert first.pem", 2, "needs both"),
        ("--tls-client-ca client.pem", 2, "needs both"),
        ("--tls-cert absent.pem --tls-key first.key", 1, "absent.pem"),
        ("--tls-cert first.key --tls-key first.key", 1, "first.key holds no certificate"),
        ("--tls-cert first.pem --tls-key second.key", 1, "second.key does not hold the key"),
        ("--tls-cert first.pem --tls-key first.key --tls-client-ca first.key", 1, "no certificate"),
        ("--tls-cert first.pem --tls-key first.key --tls-client-ca ", 2, "empty file name"),
    ],
)
def test_bad_options(pems, tmp_path, options, status, words):
    command = [PYPLEX, "serve", "--model-repository", tmp_path, "--port", "0", *options.split(" ")]
    ended = subprocess.run(command, cwd=pems, capture_output=True, text=True, timeout=PATIENCE)
    assert ended.returncode == status and words in ended.stderr
