"""How many requests still succeed when more arrive than the server can answer."""

import asyncio
import json
import math
import random
import time
from dataclasses import replace

import numpy as np

from benchmarks import http_servers, workloads
from benchmarks.http_servers import HOST, PATH, Server
from benchmarks.results import Comparison, Entry, Findings, Target
from benchmarks.rounds import interleave
from benchmarks.settings import CORES, BenchmarkError, Settings

TIMEOUT_SECONDS = 1
# Multiples of the capacity.
LOADS = (0.5, 1, 2, 5, 10)
JUDGED = (2, 10)
CAPACITY = 0.0  # stands for callers that each wait for their answer

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Client:
    """Opens a further connection whenever all its others are waiting."""

    def __init__(self, server: Server) -> None:
        self._server = server
        body = http_servers.request_body(server.workload)
        self._request = (
            f"POST {PATH} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        self._idle: list[Connection] = []
        self.successes: list[float] = []  # when each arrived

    async def call(self) -> None:
        opening = (HOST, self._server.port)
        reader, writer = self._idle.pop() if self._idle else await asyncio.open_connection(*opening)
        writer.write(self._request)
        words = (await reader.readuntil(b"\r\n\r\n")).lower().split()
        body = await reader.readexactly(int(words[words.index(b"content-length:") + 1]))
        self._idle.append((reader, writer))
        if words[1] in (b"503", b"504"):
            return
        output = json.loads(body).get("outputs", [{"data": [], "shape": [0]}])[0]
        if not self._server.workload.is_right(np.reshape(output["data"], output["shape"])):
            raise BenchmarkError(f"a wrong answer under overload: {body[:200]!r}")
        self.successes.append(time.monotonic())

    def close(self) -> None:
        for _, writer in self._idle:
            writer.close()


async def _count_successes(server: Server, rate: float, seconds: float) -> float:
    """Per second, once the queue has had time to fill. A rate of 0 keeps the server just busy."""
    client = Client(server)
    start = time.monotonic() + 2 * TIMEOUT_SECONDS
    end = start + seconds

    async def call_in_turn() -> None:
        while time.monotonic() < end:
            await client.call()

    calls = [] if rate else [asyncio.create_task(call_in_turn()) for _ in range(2 * CORES)]
    due = time.monotonic()
    while rate and (due := due + random.expovariate(rate)) < end:
        await asyncio.sleep(due - time.monotonic())
        calls.append(asyncio.create_task(client.call()))
    await asyncio.gather(*calls)
    client.close()
    return sum(start <= moment < end for moment in client.successes) / seconds


def measure(settings: Settings) -> Findings:
    plain = http_servers.pyplex(settings, workloads.deep_network(settings.folder))
    timeout = f"--request-timeout={TIMEOUT_SECONDS}"
    seconds = math.ceil(10 * settings.seconds)
    with replace(plain, command=[*plain.command, timeout]) as server:
        capacity = asyncio.run(_count_successes(server, CAPACITY, seconds))
        rates = interleave(
            [CAPACITY, *LOADS],
            math.ceil(settings.rounds / 5),
            lambda load: asyncio.run(_count_successes(server, load * capacity, seconds)),
        )
    full = Entry("the capacity", rates[CAPACITY])
    curve = {load: Entry(f"with {load} times the capacity arriving", rates[load]) for load in LOADS}
    return Findings(
        [Comparison("Overload", "successes a second", [full, *curve.values()])],
        [
            Target(f"Successes {each.name} / {full.name}", each.over(full), at_least=0.9)
            for each in map(curve.__getitem__, JUDGED)
        ],
    )
