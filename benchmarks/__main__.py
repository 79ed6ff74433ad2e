import argparse
import os
import platform
import signal
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import (
    call,
    grpc_load,
    http_load,
    machine,
    memory,
    overload,
    pool,
    report,
    sessions,
    starting,
    streaming,
    throughput,
    tls,
)
from benchmarks.results import Result, read_results
from benchmarks.settings import (
    CORES,
    OPTIONAL_PEERS,
    ROOT,
    SYSTEMS,
    BenchmarkError,
    Settings,
    Unavailable,
)
from benchmarks.systems import describe_python

MEASURES = {
    "small-operators": throughput.small_operators,
    "decoding": throughput.decoding,
    "resnet": throughput.resnet,
    "minilm": throughput.minilm,
    "distilbert": throughput.distilbert,
    "distilgpt2": throughput.distilgpt2,
    "call": call.measure,
    "pool": pool.measure,
    "tls": tls.measure,
    "start": starting.measure_start,
    "load": starting.measure_load,
    "weights": memory.measure_weights,
    "optimized-weights": memory.measure_optimized_weights,
    "interpreter": memory.measure_interpreter,
    "sessions": sessions.measure_speed,
    "workers": sessions.measure_memory,
    "release": memory.measure_release,
    "http": http_load.measure,
    "overload": overload.measure,
    "grpc": grpc_load.measure,
    "streaming": streaming.measure,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("benchmarks/run", "%(prog)s [OPTION]...", add_help=False)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--base-python", default=sys.executable)
    parser.add_argument("--only", action="extend", nargs="+", choices=MEASURES)
    parser.add_argument("--without", action="extend", nargs="+", choices=OPTIONAL_PEERS, default=[])
    parser.add_argument("--systems", action="extend", nargs="+", choices=SYSTEMS)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=0.4)
    parser.add_argument("--weights-mib", type=int, default=512)
    parser.add_argument("--results", type=Path)
    parser.add_argument("--report", action="store_true")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--write-docs", action="store_true")
    arguments = parser.parse_args()
    if not all(each > 0 for each in (arguments.rounds, arguments.seconds, arguments.weights_mib)):
        parser.error("--rounds, --seconds and --weights-mib must be above 0")
    if arguments.plot and not arguments.plot.parent.is_dir():
        parser.error(f"--plot: there is no folder {arguments.plot.parent}")
    arguments.results = arguments.results or arguments.build / "benchmarks/results"
    return arguments


def describe_conditions(arguments: argparse.Namespace) -> str:
    return (
        f"`benchmarks/run --rounds {arguments.rounds} --seconds {arguments.seconds}` on "
        f"{len(os.sched_getaffinity(0))} cores of {machine.cpu_name()}, "
        f"with {' '.join(platform.libc_ver())}, {describe_python(Path(sys.executable))}"
    )


def take_measures(arguments: argparse.Namespace) -> tuple[list[Result], list[str]]:
    """Returns the results, and what went wrong in the measures that have none."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    arguments.results.mkdir(parents=True, exist_ok=True)
    conditions = describe_conditions(arguments)
    results, failures = [], []
    with tempfile.TemporaryDirectory(prefix="pyplex-benchmark-") as folder:
        settings = Settings(
            arguments.build.resolve(),
            arguments.base_python,
            Path(folder),
            arguments.rounds,
            arguments.seconds,
            arguments.weights_mib,
            arguments.without,
            arguments.systems or SYSTEMS,
        )
        for name in dict.fromkeys(arguments.only or MEASURES):
            start = time.monotonic()
            print(f"==> Measuring {name}, at a load of {os.getloadavg()[0]:.1f}", file=sys.stderr)
            try:
                findings = MEASURES[name](settings)
                results.append(Result(name, conditions, findings, machine.cpu_name()))
                results[-1].save(arguments.results)
            except (BenchmarkError, Unavailable) as error:
                failures.append(f"{name}: {error}")
                (arguments.results / f"{name}.json").unlink(missing_ok=True)
            print(f"==> {name} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    return results, failures


def tables(results: list[Result]) -> str:
    return report.tables([*throughput.geometric_mean(results), *results])


def draw(results: list[Result], path: Path) -> None:
    from benchmarks import plot  # Only this needs matplotlib.

    plotted = [
        (each, result.cpu)
        for result in results
        for each in result.findings.comparisons
        if each.plotted
    ]
    if not plotted:
        raise BenchmarkError("there is nothing to plot: no model's throughput has been measured")
    plot.draw(plotted, path)


def main() -> None:
    arguments = parse_arguments()
    failures: list[str] = []
    if arguments.report:
        results = read_results(arguments.results, arguments.only or list(MEASURES))
        if not results:
            raise BenchmarkError(f"there are no results in {arguments.results}")
    else:
        results, failures = take_measures(arguments)
    if results:
        print(tables(results))
    if failures:
        raise BenchmarkError("\n".join(failures))

    saved = read_results(arguments.results, list(MEASURES))
    if arguments.plot:
        draw(saved, arguments.plot)
    if arguments.write_docs:
        if missing := [name for name in MEASURES if name not in {each.measure for each in saved}]:
            raise BenchmarkError(f"the docs need every measure. Add: --only {' '.join(missing)}")
        draw(saved, ROOT / "docs/reference/performance.svg")
        picture = "![Each system's throughput on each model](performance.svg)"
        text = f"{picture}\n\n{report.targets([*throughput.geometric_mean(saved), *saved])}"
        report.replace_marked_part(ROOT / "docs/reference/performance.md", text)


if __name__ == "__main__":
    # Leaving by an exception stops the workers and the servers.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        main()
    except (BenchmarkError, OSError) as error:
        sys.exit(f"benchmarks/run: {error}")
