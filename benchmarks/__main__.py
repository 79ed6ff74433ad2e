import argparse
import json
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from benchmarks import memory, report, throughput
from benchmarks.settings import Settings
from benchmarks.workers import BenchmarkError

MEASURES = {
    "throughput": throughput.measure,
    "weights": memory.measure_weights,
    "interpreter": memory.measure_interpreter,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("benchmarks/run", add_help=False)
    parser.add_argument("--worker", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--only", action="append", choices=MEASURES)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--weights-mib", type=int, default=512)
    parser.add_argument("--json", type=Path)
    arguments = parser.parse_args()
    if not all(each > 0 for each in (arguments.rounds, arguments.seconds, arguments.weights_mib)):
        parser.error("--rounds, --seconds and --weights-mib must be above 0")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"--json: there is no folder {arguments.json.parent}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    machine = report.describe_machine()
    print(machine, flush=True)
    results = []
    with tempfile.TemporaryDirectory(prefix="pyplex-benchmark-") as folder:
        settings = Settings(
            arguments.worker,
            Path(folder),
            arguments.rounds,
            arguments.seconds,
            arguments.weights_mib,
        )
        for name in arguments.only or MEASURES:
            for result in MEASURES[name](settings):
                print(f"\n{result}", flush=True)
                results.append(result)
    if arguments.json:
        saved = {"machine": machine, "results": [asdict(result) for result in results]}
        arguments.json.write_text(json.dumps(saved, indent=1) + "\n")


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(f"benchmarks/run: {error}")
