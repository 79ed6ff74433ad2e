"""The benchmark runs and reports. Whether it meets its targets is not for a test to say."""

import dataclasses
import json
import sys
from pathlib import Path

import pytest


def test_it_reports_every_target(run, root, build, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(root))
    options = ["--rounds=2", "--seconds=0.05", "--weights-mib=32", "--json=all.json"]
    worker = build / "benchmarks/pyplex_worker"
    output = run(sys.executable, "-m", "benchmarks", "--worker", worker, *options).stdout
    assert output.count(": met") + output.count(": MISSED") == 5

    results = json.loads(Path("all.json").read_text())["results"]
    samples = {each["name"]: each["samples"] for result in results for each in result["figures"]}
    ours = samples["pyplex, calls per second"]
    theirs = samples["independent processes, calls per second"]
    assert samples["pyplex / independent processes"] == [ours[0] / theirs[0], ours[1] / theirs[1]]
    # Four stock processes hold four copies, so a method that finds fewer is blind.
    assert samples["independent processes"][0] >= 3.9


def test_a_wrong_output_stops_it(root, build, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(root)
    from benchmarks import contenders, settings, workers, workloads

    workload = workloads.small_operators(tmp_path)
    options = settings.Settings(build / "benchmarks/pyplex_worker", tmp_path, 1, 0.01, 1)
    with contenders.pyplex(options, 2) as contender:
        contender.load(workload)
        contender.run(0.01)
        contender.check(workload)
        with pytest.raises(workers.BenchmarkError, match="0 of 2 outputs are right"):
            contender.check(dataclasses.replace(workload, expected=workload.expected * 1.01))
