"""HTTP itself, its limits, and the safe defaults."""

import gzip
import json
import subprocess
import zlib

import pytest
import zstandard
from harness import PYPLEX, Server, read_reply, tensor, text

URL = "/v2/models/double/infer"
INDEX = "/v2/repository/index"
BODY = json.dumps({"inputs": [tensor("x", [1, 2])]}).encode()
ANSWER = {"output_0": [2, 4]}
CODINGS = {"gzip": gzip, "deflate": zlib, "zstd": zstandard}
TOKEN = {"Authorization": "Bearer open-sesame"}


def head(*lines, start=f"POST {URL} HTTP/1.1"):
    return "\r\n".join([start, "Host: test", *lines, "", ""]).encode()


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """It has no model, and so starts no Python."""
    folder = tmp_path_factory.mktemp("guarded")
    (folder / "token").write_bytes("\ufeffopen-sesame\r\n".encode())
    options = ["--token-file", folder / "token", "--max-body-mib", 1, "--idle-timeout", 2]
    with Server("--model-repository", folder, *options) as server:
        yield server


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--http1.0"],
        ["-H", "Transfer-Encoding: chunked"],
        ["-H", "Expect: 100-continue", "--expect100-timeout", "600"],
        ["-H", "Expect: 100-continue", "-H", "Transfer-Encoding: chunked", "--compressed"],
    ],
)
def test_curl(server, options):
    values = list(range(30000))
    command = ["curl", "-qsS", "--noproxy", "*", "--data-binary", "@-", *options, server.url + URL]
    body = json.dumps({"inputs": [tensor("x", values)]}).encode()
    done = subprocess.run(command, input=body, capture_output=True, check=True, timeout=300)
    assert json.loads(done.stdout)["outputs"][0]["data"] == [2 * value for value in values]


@pytest.mark.parametrize("coding", CODINGS)
def test_compressed_requests(server, coding):
    compress, headers = CODINGS[coding].compress, {"Content-Encoding": coding}
    assert server.post(URL, compress(BODY), headers=headers).outputs() == ANSWER
    assert (
        server.post(URL, compress(BODY[:9]) + compress(BODY[9:]), headers=headers).outputs()
        == ANSWER
    )
    assert "truncated" in server.post(URL, compress(BODY)[:-5], headers=headers).error(400)
    assert "cannot decompress" in server.post(URL, BODY, headers=headers).error(400)


def test_a_coding_that_is_unknown_or_not_declared(server):
    assert "'br'" in server.post(URL, BODY, headers={"Content-Encoding": "br"}).error(415)
    assert "Content-Encoding" in server.post(URL, gzip.compress(BODY)).error(400)


@pytest.mark.parametrize(
    ("accepted", "coding"),
    [
        ("zstd, deflate, gzip", "gzip"),
        ("gzip;q=0, zstd;q=0.5", "zstd"),
        ("deflate", "deflate"),
        ("br", None),
    ],
)
def test_compressed_responses(server, accepted, coding):
    request = {"inputs": [text("kind", "large")]}
    reply = server.post("/v2/models/result/infer", request, headers={"Accept-Encoding": accepted})
    assert reply.headers["Content-Encoding"] == coding
    body = CODINGS[coding].decompress(reply.body) if coding else reply.body
    assert json.loads(body)["outputs"][0]["data"] == list(range(50000))


def test_pipelined_requests_are_answered_in_order(server):
    chunks = b"9;note=1\r\n%s\r\n%x\r\n%s\r\n0\r\nTrailer: 1\r\n\r\n" % (
        BODY[:9],
        len(BODY) - 9,
        BODY[9:],
    )
    with server.socket() as stream:
        stream.sendall(
            head(f"Content-Length: {len(BODY)}") + BODY + b"\r\n"
            + head(start="HEAD /v2 HTTP/1.1")
            + head("Transfer-Encoding: chunked") + chunks
            + head("Connection: close", start="GET /v2/health/live HTTP/1.1")
        )  # fmt: skip
        replies = stream.makefile("rb").read().split(b"HTTP/1.1 200 OK")[1:]
    first, bodiless, chunked, last = (reply.partition(b"\r\n\r\n")[2] for reply in replies)
    assert first == chunked and b"[2.0,4.0]" in first
    assert (bodiless, last) == (b"", b'{"live":true}')


def test_a_request_that_comes_a_byte_at_a_time(server):
    message = head("Transfer-Encoding: chunked") + b"%x\r\n%s\r\n0\r\n\r\n" % (len(BODY), BODY)
    with server.socket() as stream:
        stream.setsockopt(6, 1, True)  # TCP_NODELAY
        for byte in message:
            stream.sendall(bytes([byte]))
        assert read_reply(stream).outputs() == ANSWER


@pytest.mark.parametrize(
    ("message", "status", "words"),
    [
        (b"hello\r\n\r\n", 400, "not valid HTTP"),
        (b"\x16\x03\x01\x02\0", 400, "not TLS"),
        (head("Content-Length: -1"), 400, "Content-Length"),
        (head("Content-Length: 1", "Content-Length: 2"), 400, "Content-Length"),
        (head("Content-Length: 1", "Transfer-Encoding: chunked"), 400, "Transfer-Encoding"),
        (head("Transfer-Encoding: gzip"), 400, "Transfer-Encoding"),
        (head("Transfer-Encoding: chunked") + b"xyz\r\n", 400, "chunk"),
        (head("Transfer-Encoding: chunked") + b"1;" + b"a" * 70000, 431, "65536 bytes"),
        (head("Transfer-Encoding: chunked") + b"ffffffffffffffff\r\n", 413, "--max-body-mib"),
        (head("Content-Length: 999999999999", "Expect: 100-continue"), 413, "--max-body-mib"),
        (head("Expect: miracles"), 417, "miracles"),
        (head("Cookie: " + "a" * 70000), 431, "65536 bytes"),
        (head(*["A: b"] * 20000), 431, "65536 bytes"),
        (head(start="POST /predict HTTP/1.1"), 404, "/v2/models/NAME/infer"),
        (head(start=f"GET {URL} HTTP/1.1"), 405, "takes POST"),
        (head(start="POST /v2/models/%ff%0a/infer HTTP/1.1"), 404, "no model '\ufffd?'"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_bad_messages(server, message, status, words):
    assert words in server.send(message).error(status)


def test_large_headers_and_loose_urls_are_accepted(server):
    reply = server.post("//v2/models/d%6Fuble/infer/?a=b", BODY, headers={"Cookie": "a" * 60000})
    assert reply.outputs() == ANSWER


def test_clients_that_leave_early_harm_no_other(server):
    whole = head(f"Content-Length: {len(BODY)}") + BODY
    for length in range(0, len(whole) + 1, 7):
        with server.socket() as stream:
            stream.sendall(whole[len(whole) - length :] if length % 2 else whole[:length])
        with server.socket() as stream:
            stream.sendall(whole)
    assert server.post(URL, BODY).outputs() == ANSWER


def test_the_defaults_are_loopback_and_no_loading(guarded):
    assert guarded.url.startswith("http://127.0.0.1:")
    for action in ("load", "unload"):
        assert "--allow-load" in guarded.post(
            f"/v2/repository/models/a/{action}", headers=TOKEN
        ).error(403)


def test_the_token_guards_all_but_the_probes(guarded):
    for value in (
        "",
        "Bearer",
        "Bearer open",
        "Bearer open-sesameopen-sesame",
        "Basic open-sesame",
    ):
        assert "Bearer" in guarded.post(URL, BODY, headers={"Authorization": value}).error(401)
    for path in ("/v2", "/metrics"):
        assert (guarded.get(path).status, guarded.get(path, headers=TOKEN).status) == (401, 200)
    assert guarded.get("/v2/health/live").status == guarded.get("/v2/health/ready").status == 200


def test_the_body_limit(guarded):
    fits, too_large = b"{}".ljust(1 << 20), b"{}".ljust(8 << 20)
    assert guarded.post(INDEX, fits, headers=TOKEN).json() == []
    assert "1048576 bytes" in guarded.post(INDEX, too_large, headers=TOKEN).error(413)
    assert "1048576 bytes" in guarded.request("POST", INDEX, iter([fits, b" "]), TOKEN).error(413)
    for coding, module in CODINGS.items():
        headers = TOKEN | {"Content-Encoding": coding}
        assert guarded.post(INDEX, module.compress(fits), headers=headers).json() == []
        assert "decompressed" in guarded.post(
            INDEX, module.compress(too_large), headers=headers
        ).error(413)


def test_idle_and_stalled_connections_are_closed(guarded):
    with guarded.socket() as idle, guarded.socket() as in_head, guarded.socket() as in_body:
        in_head.sendall(b"GET /v2 HT")
        in_body.sendall(head("Content-Length: 9", start="GET /v2/health/live HTTP/1.1") + b"{")
        assert idle.recv(1) == b""
        for stream in (in_head, in_body):
            assert "did not arrive" in read_reply(stream).error(408)


def test_a_line_end_after_a_body_leaves_the_connection_idle(guarded):
    message = head("Content-Length: 2", start="GET /v2/health/live HTTP/1.1") + b"{}"
    with guarded.socket() as at_once, guarded.socket() as later:
        at_once.sendall(message + b"\r\n")
        later.sendall(message)
        assert read_reply(later).status == 200
        later.sendall(b"\r\n")
        assert at_once.makefile("rb").read().endswith(b'{"live":true}')
        assert later.recv(1) == b""


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("", 2, "give --model"),
        ("--model model.pt", 2, "NAME=PATH"),
        ("--model a/b=model.pt", 2, "NAME=PATH"),
        ("--model a=1.pt --model a=2.pt", 2, "twice"),
        ("--model a=a.pt --port 65536", 2, "--port"),
        ("--model a=a.pt --log-level loud", 2, "--log-level"),
        ("--model a=a.pt --token-file /dev/null", 2, "one token"),
        ("--model-repository absent --port 0", 1, "absent: No such file"),
        ("--model a=absent.pt --port 0", 1, "absent.pt"),
        ("--model-repository . --port TAKEN", 1, "already in use"),
    ],
)
def test_bad_command_lines(guarded, tmp_path, arguments, status, words):
    command = [PYPLEX, "serve", *arguments.replace("TAKEN", str(guarded.port)).split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == status and words in done.stderr, done.stderr
