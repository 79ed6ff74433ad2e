"""The limit on all the request bodies in flight."""

import gzip
import json
from contextlib import contextmanager

import pytest
from harness import PATIENCE, Gate, Server, read_reply, tensor, text, wait_until

INDEX = "/v2/repository/index"
MIB = 1 << 20
FLAG = "--max-total-body-mib"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """It has no model, and so starts no Python."""
    folder = tmp_path_factory.mktemp("small")
    with Server("--model-repository", folder, FLAG, 2, "--idle-timeout", PATIENCE) as server:
        yield server


def counted(server):
    return server.metric("pyplex_request_body_bytes")


def body(size):
    return b"{}".ljust(size)


def head(size, *lines):
    lines = [f"POST {INDEX} HTTP/1.1", "Host: test", f"Content-Length: {size}", *lines, "", ""]
    return "\r\n".join(lines).encode()


@contextmanager
def unfinished(server, size):
    """A request that has sent this much, and lacks one byte."""
    wait_until(lambda: counted(server) == 0)
    with server.socket() as stream:
        stream.sendall(head(size + 1) + body(size))
        wait_until(lambda: counted(server) == size)
        yield stream
    wait_until(lambda: counted(server) == 0)


def test_a_body_that_does_not_fit_is_refused_before_it_is_sent(small):
    with unfinished(small, MIB) as first:
        for lines in ([], ["Expect: 100-continue"]):
            refused = small.send(head(MIB + 1, *lines))
            assert FLAG in refused.error(503) and refused.headers["Retry-After"] == "1"
        assert small.post(INDEX, body(MIB)).json() == []
        first.sendall(b" ")
        assert read_reply(first).json() == []


def test_chunked_and_decompressed_bodies_count(small):
    with unfinished(small, MIB):
        assert FLAG in small.request("POST", INDEX, iter([body(MIB), b" "])).error(503)
        compressed = gzip.compress(body(MIB + 1))
        assert FLAG in small.post(INDEX, compressed, headers={"Content-Encoding": "gzip"}).error(
            503
        )
        assert counted(small) == MIB


def test_probes_are_answered_at_the_limit(small):
    with unfinished(small, 2 * MIB):
        assert FLAG in small.post(INDEX, b"{}").error(503)
        assert small.get("/v2/health/ready").status == 200


def test_a_body_that_is_only_announced_shuts_nobody_out(small):
    with small.socket() as silent:
        silent.sendall(head(200 * MIB, "Expect: 100-continue"))
        assert silent.recv(100).startswith(b"HTTP/1.1 100")
        assert small.post(INDEX, body(MIB)).json() == []


def test_a_request_that_is_alone_always_fits(small):
    wait_until(lambda: counted(small) == 0)
    assert small.post(INDEX, body(8 * MIB)).json() == []


@pytest.mark.parametrize(
    ("ballast", "size"),
    [
        (tensor("ballast", [0] * 100000, "FP64"), 800000),
        (tensor("ballast", [], "BYTES", [100000, 0]), 17600000),
        (tensor("ballast", [""] * 10000, "BYTES"), 1760000),
    ],
    ids=["numbers", "lists", "strings"],
)
def test_inputs_count_until_the_reply(server, configured, tmp_path, background, ballast, size):
    gate, name = Gate(tmp_path / "gate"), configured(method="wait", request_timeout=PATIENCE)
    inputs = [text("gate", gate.path), ballast]
    assert len(json.dumps(inputs)) < size / 2
    waiting = background.submit(server.infer, name, *inputs)
    try:
        gate.wait_until_reached()
        assert size <= counted(server) < size + 1000
    finally:
        gate.open()
    assert waiting.result().outputs() == {"output_0": ["passed"]}
    assert counted(server) == 0
