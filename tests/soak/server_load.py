"""The soak's callers of `pyplex serve`. Each checks the answer that it gets."""

import gzip
import itertools
import json
import os
import random
import struct
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from harness import PATIENCE, Gate, place, tensor, text, wait_until

CALLERS = 64
REQUESTS_IN_BURST = 4
FACTORS = (2, 3, 5)
OPTIONS = ("-n", 2, "--compute-threads", 1, "--allow-load", "--max-queue", 48)
OPTIONS += ("--request-timeout", PATIENCE, "--idle-timeout", PATIENCE)
OPTIONS += ("--replace-after", 5, "--max-replacements", 1000000)
OPTIONS += ("--on-crash", "replace", "--max-crashes", 1000000)


def make_repository(files, folder):
    place(
        files / f"times{FACTORS[0]}.pt", folder / "scale.pt", warmup={"inputs": [tensor("x", [1])]}
    )
    methods = files / "methods.pt"
    place(methods, folder / "batched.pt", method="rows", batching={"max_batch_size": 8})
    place(methods, folder / "hasty.pt", method="rows", request_timeout=0.1)
    place(methods, folder / "wait.pt", method="wait")
    place(methods, folder / "patient.pt", method="rows")
    place(methods, folder / "crash.pt", method="crash")
    place(methods, folder / "block.pt", method="block", request_timeout=2)


class ServerLoad:
    def __init__(self, server, files, repository, scratch):
        self.server, self.files, self.repository, self.scratch = server, files, repository, scratch
        self.process = server.process
        self.outcomes = Counter()
        self.lock = threading.Lock()
        self.seeds = itertools.count()
        # How many reloads have begun, and how many have been confirmed.
        self.begun = self.confirmed = 0
        self.python = server.wait_for("interpreters_started")["python"]
        self.kinds = {
            self.as_json: 30,
            self.as_binary: 6,
            self.compressed: 6,
            self.batched: 20,
            self.raised: 5,
            self.hasty: 5,
            self.endless: 1,
            self.malformed: 10,
            self.not_http: 3,
            self.abandoned: 5,
            self.cancelled: 1,
            self.probe: 2,
        }

    def burst(self, chore):
        with ThreadPoolExecutor(CALLERS) as threads:
            callers = [threads.submit(self.call, next(self.seeds)) for _ in range(CALLERS)]
            if chore != "none":
                getattr(self, chore)()
            self.count(chore)
            for caller in callers:
                caller.result()
        wait_until(self.is_at_rest)
        return self.outcomes

    def count(self, outcome):
        with self.lock:
            self.outcomes[outcome] += 1

    def interpreters(self, state):
        return self.server.metric(f'pyplex_interpreters{{python="{self.python}",state="{state}"}}')

    def is_at_rest(self):
        """A lost lease, place in the queue or share of the bodies' limit keeps this false."""
        held = self.server.metric(("pyplex_requests_in_flight", "pyplex_request_body_bytes"))
        return held == 0 and self.interpreters("idle") == 2

    def infer(self, model, body, connection=None, headers=None):
        """Tries again while the queue is full, as a client would."""
        deadline = time.monotonic() + PATIENCE
        path = f"/v2/models/{model}/infer"
        body = body if isinstance(body, bytes) else {"inputs": [body]}
        while True:
            reply = self.server.post(path, body, connection=connection, headers=headers)
            if reply.status != 503:
                return reply
            is_shed = "too busy" in reply.error(503)
            assert (is_shed or "queue is full" in reply.error(503)) and time.monotonic() < deadline
            self.count("shed" if is_shed else "queue_full")
            time.sleep(0.1)

    # The chores.

    def reload(self):
        self.begun += 1
        factor = FACTORS[self.begun % len(FACTORS)]
        place(self.files / f"times{factor}.pt", self.repository / "scale.pt")
        assert self.server.load("scale").status == 200
        self.confirmed += 1

    def unload(self):
        assert self.server.post("/v2/repository/models/wait/unload").status == 200
        self.infer("wait", text("gate", "")).error(404)
        place(self.files / "truncated.pt", self.repository / "wait.pt")
        self.server.load("wait").error(400)
        place(self.files / "methods.pt", self.repository / "wait.pt")
        assert self.server.load("wait").status == 200

    def overfill(self):
        """Holds the interpreters until a request is refused."""
        gate, refused = Gate(self.scratch / "gate"), self.outcomes["queue_full"]
        gate.path.unlink(missing_ok=True)
        request = text("gate", gate.path)
        with ThreadPoolExecutor(CALLERS) as threads:
            waiting = [threads.submit(self.infer, "wait", request) for _ in range(CALLERS)]
            try:
                wait_until(lambda: self.outcomes["queue_full"] > refused)
            finally:
                gate.open()
        for reply in waiting:
            assert reply.result().outputs() == {"output_0": ["passed"]}

    def replace(self):
        """Leaves an interpreter stuck until the server has replaced it, and then lets it end."""

        def is_replacing():
            return self.server.metric("pyplex_interpreter_replacements_total") > before

        before = self.server.metric("pyplex_interpreter_replacements_total")
        os.mkfifo(fifo := self.scratch / "fifo")
        # On a busy machine the timeout may pass before the model gets as far as the pipe.
        while not is_replacing():
            self.infer("block", text("fifo", fifo)).error(504)
            wait_until(lambda: is_replacing() or self.interpreters("idle") == 2)
        wait_until(lambda: self.interpreters("stuck") == 0)
        os.close(os.open(fifo, os.O_RDWR))
        fifo.unlink()

    def crash(self):
        before = len(self.server.events("interpreter_replaced"))
        assert "crashed with" in self.infer("crash", text("kind", "read")).error(500)
        wait_until(lambda: len(self.server.events("interpreter_replaced")) > before)

    # The kinds of request.

    def call(self, seed):
        choose = random.Random(seed)
        with self.server.connect() as connection:
            for kind in choose.choices([*self.kinds], [*self.kinds.values()], k=REQUESTS_IN_BURST):
                self.count(kind(choose.randrange(1000000), connection) or kind.__name__)

    def check_product(self, number, send):
        """Only a version that was current at some time during the request may answer it."""
        first = self.confirmed
        product, factor = send()
        assert factor in [FACTORS[i % len(FACTORS)] for i in range(first, self.begun + 1)]
        assert product == number * factor

    def as_json(self, number, connection):
        x = tensor("x", [number, 1])
        self.check_product(number, lambda: self.infer("scale", x, connection).outputs()["output_0"])

    def compressed(self, number, connection):
        body = gzip.compress(json.dumps({"inputs": [tensor("x", [number, 1])]}).encode())
        headers = {"Content-Encoding": "gzip"}
        self.check_product(
            number, lambda: self.infer("scale", body, connection, headers).outputs()["output_0"]
        )

    def as_binary(self, number, connection):
        """Large enough to leave the network thread, both ways."""
        pairs = 10000
        data = struct.pack("2f", number, 1) * pairs
        x = {"name": "x", "datatype": "FP32", "shape": [pairs, 2]}
        x["parameters"] = {"binary_data_size": len(data)}
        head = json.dumps({"inputs": [x], "parameters": {"binary_data_output": True}}).encode()

        def send():
            length = "Inference-Header-Content-Length"
            reply = self.infer("scale", head + data, connection, {length: str(len(head))})
            assert reply.status == 200, reply.body
            result = reply.body[int(reply.headers[length]) :]
            assert result == result[:8] * pairs
            return struct.unpack("2f", result[:8])

        self.check_product(number, send)

    def batched(self, number, connection):
        rows = [[number + row] for row in range(1 + number % 3)]
        outputs = self.infer("batched", tensor("x", rows), connection).outputs()
        assert outputs["y"] == [2 * value for (value,) in rows]
        return "joined" if outputs["batch"][0] > len(rows) else "alone"

    def raised(self, number, connection):
        reply = self.infer("batched", tensor("x", [[-1 - number]]), connection)
        assert reply.error(500) == "ValueError: a negative input"

    def hasty(self, number, connection):
        reply = self.infer("hasty", tensor("x", [number]), connection)
        if reply.status == 504:
            return "too_late"
        assert reply.outputs()["y"] == [2 * number]
        return "in_time"

    def endless(self, number, connection):
        error = self.infer("hasty", tensor("x", ["Infinity", number]), connection).error(504)
        return "interrupted" if error.endswith("running") else "too_late"

    def malformed(self, number, connection):
        model, body, status = [
            ("scale", b'{"inputs": [', 400),
            ("scale", tensor("x", [number], shape=[2]), 400),
            ("scale", tensor("x", [number], "FP7"), 400),
            ("scale", b'{"inputs": []}', 400),
            (f"unknown{number}", tensor("x", [number]), 404),
        ][number % 5]
        self.infer(model, body, connection).error(status)

    def not_http(self, number, _):
        too_large = b"POST /v2/models/scale/infer HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n"
        message, status = [(b"hello\r\n\r\n", 400), (too_large, 413)][number % 2]
        self.server.send(message).error(status)

    def abandoned(self, number, _):
        """The client leaves in the middle of its request, or before the reply."""
        body = json.dumps({"inputs": [tensor("x", [number])]}).encode()
        head = b"POST /v2/models/scale/infer HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(body)
        with self.server.socket() as stream:
            stream.sendall((head + body)[: number % (2 * len(head + body))])

    def cancelled(self, number, _):
        """Only its client's leaving ends this request, and the burst waits for that."""
        body = json.dumps({"inputs": [tensor("x", ["Infinity", number])]}).encode()
        head = b"POST /v2/models/patient/infer HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(body)
        with self.server.socket() as stream:
            stream.sendall(head + body)

    def probe(self, _, connection):
        for path in ("/v2/health/live", "/v2/models/scale", "/metrics"):
            assert self.server.get(path, connection=connection).status == 200
