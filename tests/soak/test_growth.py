"""At ten times the usual callers, models and tensors, time and memory grow about tenfold.

Quadratic growth would make that a hundredfold. The time is CPU time, on which other work on the
machine has little effect.
"""

import json
import signal
from contextlib import ExitStack

import pytest
from growing_models import Many
from harness import PATIENCE, Server, place, read_reply, tensor, wait_until
from processes import MIB, Host, Usage, cpu_seconds
from torch.jit._script import script  # torch 2.16 dropped the public name
from torch.package import PackageExporter

MOST_GROWTH = 30
# For what comes in steps: a collection of Python's garbage, or an allocator's next block.
TIME_NOISE = 0.25
MEMORY_NOISE = 4 * MIB

pytestmark = pytest.mark.filterwarnings("ignore:TypedStorage", "ignore:.*torch.jit")


def check_growth(title, process, step, usual):
    """Compares step(usual), which it runs twice, with step(10 * usual)."""
    costs = []
    for count in (usual, usual, 10 * usual):
        seconds, memory = cpu_seconds(process.pid), Usage.of(process.pid).memory
        step(count)
        costs.append((cpu_seconds(process.pid) - seconds, Usage.of(process.pid).memory - memory))
        print(f"{title}, {count}: {costs[-1][0]:.3f} s, {costs[-1][1] / MIB:+.2f} MiB")
    (_, first_bytes), (few_seconds, second_bytes), (many_seconds, many_bytes) = costs
    # The first run's time has one-off imports in it. The second reuses memory that the first freed.
    few_bytes = (first_bytes + second_bytes) / 2
    assert many_seconds <= MOST_GROWTH * few_seconds + TIME_NOISE
    assert many_bytes <= MOST_GROWTH * max(few_bytes, 0) + MEMORY_NOISE


def package(path, *models):
    with PackageExporter(path) as exporter:
        exporter.intern("growing_models")
        exporter.extern("**")
        for index, model in enumerate(models):
            exporter.save_pickle("model", f"{index}.pkl", model)
    return path


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return package(tmp_path_factory.mktemp("files") / "small.pt", Many(1))


@pytest.fixture
def host(small):
    with Host("growth_host") as host:
        host.ask("model", 1, small)
        yield host


@pytest.mark.parametrize(("step", "usual"), [("callers", 64), ("queue", 1024)])
def test_callers(host, step, usual):
    check_growth(step, host.process, lambda count: host.ask(step, count), usual)


def test_models(host, small):
    check_growth("models", host.process, lambda count: host.ask("model", count, small), 10)
    check_growth("dropped models", host.process, lambda count: host.ask("drop", count), 10)


def test_models_in_one_archive(host, tmp_path):
    def load(count):
        path = package(tmp_path / "many.pt", *(Many(100) for _ in range(count)))
        host.ask("pickles", 1, path)

    check_growth("models in one archive", host.process, load, 10)


@pytest.mark.parametrize("kind", ["package", "movable", "torchscript"])
def test_tensors_in_an_archive(host, tmp_path, kind):
    def load(count):
        path = tmp_path / "many.pt"
        if kind == "torchscript":
            script(Many(count)).save(str(path))
        else:
            package(path, Many(count))
        host.ask("movable" if kind == "movable" else "model", 1, path)

    check_growth(f"tensors ({kind})", host.process, load, 1000)


def test_the_servers_callers(small):
    options = ["-n", 1, "--request-timeout", PATIENCE, "--idle-timeout", PATIENCE]
    with Server("--model", f"small={small}", *options) as server, ExitStack() as stack:

        def call(count):
            streams = [stack.enter_context(server.socket()) for _ in range(count)]
            for _ in range(10):
                for number, stream in enumerate(streams):
                    body = json.dumps({"inputs": [tensor("x", [number])]})
                    head = f"POST /v2/models/small/infer HTTP/1.1\r\nContent-Length: {len(body)}"
                    stream.sendall(f"{head}\r\n\r\n{body}".encode())
                for number, stream in enumerate(streams):
                    assert read_reply(stream).outputs() == {"output_0": [2 * number]}

        check_growth("the server's callers", server.process, call, 64)


def test_the_servers_models(small, tmp_path):
    names = ["first"]  # so that the interpreter has started
    place(small, tmp_path / "first.pt")
    with Server("--model-repository", tmp_path, "-n", 1) as server:

        def add(count):
            added = [f"model{len(names) + index}" for index in range(count)]
            names.extend(added)
            for name in added:
                place(small, tmp_path / f"{name}.pt")
            server.process.send_signal(signal.SIGHUP)
            # Asking the server would add to its time, and more so on a slow machine.
            wait_until(lambda: len(server.events("model_loaded")) == len(names))
            wait_until(lambda: server.metric("pyplex_model_ready") == len(names))
            for name in added:
                assert server.infer(name, tensor("x", [3])).outputs() == {"output_0": [6]}

        check_growth("the server's models", server.process, add, 10)
        server.log_path.write_text("")
