"""What weights and interpreters cost in memory, read from /proc by this process."""

import contextlib
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import contenders, workloads
from benchmarks.contenders import Contender
from benchmarks.report import Figure, Result
from benchmarks.settings import Settings
from benchmarks.workloads import MIB, Workload

INTERPRETERS = 4
SAMPLING_SECONDS = 0.005


def _rollup_mib(pid: int) -> dict[str, float]:
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()[1:]
    return {name.rstrip(":"): int(kib) / 1024 for name, kib, _ in map(str.split, lines)}


def _memory_files_mib(pid: int) -> float:
    blocks = {}
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # it was closed meanwhile
            if str(link.readlink()).startswith("/memfd:"):
                status = link.stat()
                blocks[status.st_ino] = status.st_blocks
    return sum(blocks.values()) * 512 / MIB


def total_mib(pids: list[int]) -> float:
    """PSS, and the pages of memory files that are filled but not mapped, which PSS leaves out."""
    total = 0.0
    for pid in pids:
        rollup = _rollup_mib(pid)
        total += rollup["Pss"] + max(0.0, _memory_files_mib(pid) - rollup.get("Pss_Shmem", 0.0))
    return total


def _serve(contender: Contender, workload: Workload, seconds: float) -> None:
    contender.load(workload)
    contender.run(seconds)
    contender.check(workload)


def _copies_of_weights(
    contender: Contender, workload: Workload, seconds: float
) -> tuple[float, float]:
    """What loading and serving add, at the end and at the peak."""
    with contender, ThreadPoolExecutor(1) as pool:
        before = peak = total_mib(contender.pids)
        serving = pool.submit(_serve, contender, workload, seconds)
        while not serving.done():
            # A worker that has died has no memory to read, and result() says why.
            with contextlib.suppress(OSError, KeyError):
                peak = max(peak, total_mib(contender.pids))
            time.sleep(SAMPLING_SECONDS)
        serving.result()
        after = total_mib(contender.pids)
    size = workload.weights_mib
    return (after - before) / size, (max(peak, after) - before) / size


def measure_weights(settings: Settings) -> Iterator[Result]:
    workload = workloads.large_weights(settings.folder, settings.weights_mib)
    result = Result(f"{workload.title} on {INTERPRETERS} interpreters: copies of the weights added")
    for make, target in ((contenders.pyplex, 1.1), (contenders.python_processes, None)):
        contender = make(settings, INTERPRETERS)
        end, peak = _copies_of_weights(contender, workload, settings.seconds)
        result.figures += [
            Figure(contender.name, [end], at_most=target),
            Figure(f"{contender.name}, at the peak", [peak], at_most=target),
        ]
    yield result


def measure_interpreter(settings: Settings) -> Iterator[Result]:
    workload = workloads.small_operators(settings.folder)

    def private_mib(contender: Contender) -> float:
        with contender:
            _serve(contender, workload, settings.seconds)
            return sum(_rollup_mib(pid)["Anonymous"] for pid in contender.pids)

    stock = private_mib(contenders.python_processes(settings, 1))
    one = private_mib(contenders.pyplex(settings, 1))
    further = (private_mib(contenders.pyplex(settings, INTERPRETERS)) - one) / (INTERPRETERS - 1)
    yield Result(
        "Private memory, after serving a small model",
        [
            Figure("a stock process, MiB", [stock]),
            Figure("pyplex with one interpreter, MiB", [one]),
            Figure("each further interpreter, MiB", [further]),
            Figure("each further interpreter / a stock process", [further / stock], at_most=1.05),
        ],
    )
