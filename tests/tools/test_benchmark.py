"""The benchmark runs and reports. Whether it meets its targets is not for a test to say."""

import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def importable(root, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(root))
    monkeypatch.syspath_prepend(root)


@pytest.fixture
def benchmark(run, build):
    """Takes the smallest rounds, with only the peers that need nothing installed."""
    from benchmarks.settings import OPTIONAL_PEERS

    options = ["--rounds=2", "--seconds=0.02", "--weights-mib=32", "--results=results"]
    command = [sys.executable, "-m", "benchmarks", "--build", build, *options]
    return lambda *more, **how: run(*command, "--without", *OPTIONAL_PEERS, *more, **how)


@pytest.fixture
def settings(build, tmp_path):
    from benchmarks.settings import Settings

    return Settings(build, sys.executable, tmp_path, 1, 0.01, 1)


def saved(measure):
    """The samples of each comparison's entries, and of each target."""
    findings = json.loads(Path(f"results/{measure}.json").read_text())["findings"]
    lists = [*(each["entries"] for each in findings["comparisons"]), findings["targets"]]
    return [{each["name"]: each["samples"] for each in items} for items in lists]


def test_partial_runs_make_one_report(benchmark):
    first = benchmark("--only", "small-operators").stdout
    assert first.count("| met |") + first.count("| **missed** |") == 3
    assert first.count("| not measured |") == 6
    assert "| TorchScript from C++ | not run |  |  | left out with `--without` |" in first
    rates, targets = saved("small-operators")
    ours, theirs = rates["pyplex, called from C++"], rates["independent processes"]
    ratios = targets["Small operators: pyplex, called from C++ / independent processes"]
    assert ratios == [ours[0] / theirs[0], ours[1] / theirs[1]]

    second = benchmark("--only", "weights").stdout
    # Four stock processes hold four copies, so a method that finds fewer is blind.
    assert saved("weights")[0]["independent processes"][0] >= 3.9

    rows = {line for line in (first + second).splitlines() if line.startswith("|")}
    assert rows < set(benchmark("--report").stdout.splitlines())
    assert "Add: --only decoding resnet" in benchmark("--report", "--write-docs", status=1).stderr


def test_exact_counts(benchmark):
    """These do not depend on the machine's load, so here they are held to their targets."""
    benchmark("--only", "tls", "call")
    for dialect in saved("tls")[:2]:
        assert 4 <= dialect["pyplex"][0] <= dialect["glibc's dynamic path"][0] < 60
    allocations = "Taking and returning a free interpreter: allocations, in the worst round"
    assert saved("call")[-1][allocations] == [0]
    for setting in ("the defaults", "a deadline", "one compute thread"):
        assert len(saved("call")[0][f"pyplex, with {setting}"]) == 2


def test_only_the_chosen_systems_run(benchmark):
    from benchmarks import machine

    table = benchmark("--only", "small-operators", "--systems", "pyplex", "processes").stdout
    rates, targets = saved("small-operators")
    assert list(rates) == ["pyplex, called from C++", "independent processes"]
    assert list(targets) == ["Small operators: pyplex, called from C++ / independent processes"]
    assert table.count(f"| {machine.cpu_name()} |") == 2

    refused = benchmark("--only", "decoding", "--systems", "openvino", status=1)
    assert "decoding: none of the chosen systems runs this model" in refused.stderr


def test_real_models_are_judged_by_the_better_engine(settings, monkeypatch):
    from benchmarks import throughput, workloads
    from benchmarks.results import Entry, Result

    workload = workloads.one_layer(settings.folder)

    def result(measure, ours, onnxruntime, openvino):
        names = (throughput.OPTIMIZED, throughput.ONNX_RUNTIME, throughput.OPENVINO)
        entries = list(map(Entry, names, (ours, onnxruntime, openvino)))
        monkeypatch.setattr(throughput, "_measure", lambda *_: entries)
        monkeypatch.setattr(workloads, measure, lambda: workload)
        return Result(measure, "", getattr(throughput, measure)(settings))

    results = [result("resnet", [8], [2], [1]), result("minilm", [8], [1], [4])]
    assert throughput.geometric_mean(results) == []
    assert throughput.geometric_mean([*results, result("distilbert", [8], [8], [])]) == []
    (mean,) = throughput.geometric_mean([*results, result("distilbert", [8], [8], [1])])
    assert mean.findings.targets[0].samples == pytest.approx([2])


def test_a_peer_keeps_its_fastest_set_up(settings):
    from benchmarks import compiled

    class Recorded(compiled.Peer):
        def ask(self, command, argument=None):
            if command == "set_ups":  # The fastest of all works in only one process.
                return ["a\tb\tc\td", "a\tb\tc"]
            if command == "run":
                return [{"a": 1, "b": 4, "c": 2, "d": 9}[self.last[1]]]
            self.last = (command, argument)

        def check(self, workload):
            pass

    peer = Recorded("peer", 2, [], note="version 1")
    peer.tune(None, settings)
    assert peer.last == ("keep", "b")
    assert peer.note == "version 1, with b (a: 0.25; c: 0.50 of that)"


def test_the_cache_makes_a_folder_again_only_when_it_must(tmp_path, monkeypatch):
    from benchmarks import cache

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    program, made = tmp_path / "program", []

    def fill(folder):
        made.append(program.read_text())
        (folder / made[-1]).touch()
        if made[-1] == "broken":
            raise ValueError

    for text in ("old", "old", "new", "new"):
        program.write_text(text)
        folder = cache.folder("model", [program], fill)
    assert [path.name for path in folder.glob("[!.]*")] == ["new"]
    program.write_text("broken")
    for _ in range(2):
        with pytest.raises(ValueError):
            cache.folder("model", [program], fill)
    assert made == ["old", "new", "broken", "broken"]


def test_a_model_is_optimised_once_for_each_pyplex(settings, tmp_path, monkeypatch):
    """A script stands in for `pyplex optimize`, which takes minutes."""
    from benchmarks import compiled, workloads
    from benchmarks.settings import Unavailable

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    settings, program = dataclasses.replace(settings, build=tmp_path), tmp_path / "bin/pyplex"
    program.parent.mkdir()
    program.write_text('#!/bin/bash\necho "$1" >>calls; cp "$2" "${@: -1}"')
    program.chmod(0o755)
    for _ in range(2):
        assert compiled.optimize(settings, workloads.one_layer(tmp_path)).package.is_file()
    assert Path("calls").read_text() == "optimize\n"

    program.write_text("#!/bin/bash\necho 'there is no compiler' >&2; exit 1")
    with pytest.raises(Unavailable, match="cannot compile this model: there is no compiler"):
        compiled.optimize(settings, workloads.one_layer(tmp_path))


def test_a_wrong_output_fails(settings):
    from benchmarks import http_servers, systems, workloads
    from benchmarks.settings import BenchmarkError

    workload = workloads.small_operators(settings.folder)
    wrong = dataclasses.replace(workload, expected=workload.expected * 1.01)
    with systems.pyplex(settings, 2) as system:
        system.prepare(workload)
        system.run(0.01)
        system.check(workload)
        with pytest.raises(BenchmarkError, match="0 of 2 outputs are right"):
            system.check(wrong)
    with http_servers.pyplex(settings, workload) as server:
        server.check()
        server.workload = wrong
        with pytest.raises(BenchmarkError, match="gave a wrong answer: 200"):
            server.check()


def test_a_peer_that_does_not_install_gives_the_reason(settings):
    from benchmarks.settings import Unavailable

    with pytest.raises(Unavailable, match=r"did not install.*/no/python: No such file"):
        dataclasses.replace(settings, base_python="/no/python").setup("torchscript")


def test_a_torch_without_torchscript_gives_the_reason(settings, monkeypatch):
    import torch

    from benchmarks import systems
    from benchmarks.settings import Unavailable

    monkeypatch.delattr(torch.jit, "script", raising=False)
    with pytest.raises(Unavailable, match=r"^torch \d\S* lacks `torch\.jit\.script`"):
        systems.torchscript(dataclasses.replace(settings, base_python="/no/python"), 1, "")


def test_memory_counts_a_shared_file_once_and_in_full(tmp_path):
    from benchmarks import footprint

    (tmp_path / "data").write_bytes(bytes(64 << 20))
    code = (
        "import mmap, os, zlib; file = os.open('data', os.O_RDONLY); input(); "
        "maps = [mmap.mmap(file, 0, prot=mmap.PROT_READ) for _ in range(2)]; "
        "print(*map(zlib.crc32, maps), flush=True); input()"
    )
    command = [sys.executable, "-c", f"print(flush=True); {code}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, **pipes) as one, subprocess.Popen(command, **pipes) as two:
        sizes = []
        for _ in range(2):
            one.stdout.readline()
            two.stdout.readline()
            sizes.append([footprint.alone_mib(pids) for pids in ([one.pid], [one.pid, two.pid])])
            one.stdin.write(b"\n")
            two.stdin.write(b"\n")
    assert [after - before for before, after in zip(*sizes, strict=True)] == pytest.approx(
        [64, 64], abs=3
    )


def test_the_page_keeps_its_text(root, tmp_path):
    from benchmarks import report

    page, original = tmp_path / "page.md", (root / "docs/reference/performance.md").read_text()
    page.write_text(original)
    for text in ("old", "new"):
        report.replace_marked_part(page, text)
    before, after = original.partition(report.BEGIN)[0], original.partition(report.END)[2]
    assert page.read_text() == f"{before}{report.BEGIN}\n\nnew\n\n{report.END}{after}"
