"""Frozen: see README.md. Command lines as users write them."""

import json
import os
import re

import numpy as np
import pytest


def check_keys(document, names):
    assert set(names.split()) <= set(document)


@pytest.fixture(autouse=True)
def inputs(tmp_path):
    np.save(tmp_path / "x.npy", np.array([1.0, 2.0]))
    np.save(tmp_path / "offset.npy", np.array([10.0, 20.0]))


def test_version_and_help(shell):
    assert re.fullmatch(r"pyplex \d+\.\d+\.\d+\n", shell("pyplex --version"))
    for name in ("run", "bench", "python", "serve", "inspect", "doctor"):
        assert name in shell("pyplex --help") and name in shell(f"pyplex {name} -h")


def test_run(shell, tmp_path):
    shell(
        "pyplex run model.pt --pickle model/triple.pkl --method shift --eval -i - "
        "--input offset=offset.npy --input-dtype float32 -o scaled=scaled.npy --output shifted=- "
        '--python "$PYTHON" --compute-threads 1 < x.npy > shifted.npy'
    )
    assert np.load(tmp_path / "scaled.npy").tolist() == [3, 6]
    assert np.load(tmp_path / "shifted.npy").tolist() == [11, 22]


def test_run_with_defaults(shell, tmp_path):
    shell("pyplex run model.pt --input x.npy --output all.npz")
    assert np.load(tmp_path / "all.npz")["output_0"].tolist() == [2, 4]


def test_bench(shell):
    line = (
        "pyplex bench model.pt --pickle model/triple.pkl --method shift --eval -i x.npy "
        '--input offset=offset.npy --input-dtype float32 -n 1 --python "$PYTHON" '
        "--compute-threads 1 --callers 2 --seconds 0.1 --json"
    )
    report = json.loads(shell(line))
    check_keys(report, "calls_per_second calls seconds start_seconds load_seconds")
    check_keys(report["latency_ms"], "mean p50 p90 p99 max")
    check_keys(report["memory_mib"], "pss private rss")
    assert (report["interpreters"], report["callers"], report["compute_threads"]) == (1, 2, 1)


def test_inspect(shell):
    report = json.loads(shell('pyplex inspect model.pt --python "$PYTHON" --json'))
    assert report["kind"] == "torch.package"
    assert report["pickles"] == ["model/model.pkl", "model/triple.pkl"]
    assert report["weight_bytes"] == 8 and "torch" in report["extern_modules"]
    assert report["missing_modules"] == report["unknown_modules"] == []
    for files in ("weights", "other_files"):
        check_keys(report[files][0], "name bytes")
    assert "notes/a.txt" in shell("pyplex inspect model.pt --all")


def test_doctor(shell):
    report = json.loads(shell('pyplex doctor --python "$PYTHON" -n 1 --all --json'))
    check_keys(report, "version gpu interpreters_that_fit findings")
    check_keys(report["cpu"], "architecture model usable_cores features sve_bits")
    check_keys(report["cpu"]["features"], "bf16")
    check_keys(report["system"], "kernel glibc page_size")
    check_keys(report["python"], "executable version free_threaded")
    check_keys(report["torch"], "version path cpu_kernels blas cuda rocm gpu_architectures")
    check_keys(report["libraries"][0], "path shared_because")
    check_keys(report["interpreter_cost"], "measured memory_bytes mappings threads descriptors")
    check_keys(report["limits"][0], "name value interpreters")

    report = json.loads(shell("pyplex doctor --python absent --interpreters 1 --json", status=1))
    assert report["torch"] is None
    assert any(one["severity"] == "error" and one["message"] for one in report["findings"])


PROGRAM = "import os, sys; print(os.environ['PYPLEX_INTERPRETER'], *sys.argv[1:])"


@pytest.mark.parametrize(
    ("line", "output"),
    [
        (f'pyplex python -c "{PROGRAM}" a', ["0 a"]),
        ("pyplex python -n 2 -m program --own", ["0 --own", "1 --own"]),
        ("pyplex python --interpreters 2 --compute-threads 1 -u program.py a", ["0 a", "1 a"]),
        ('pyplex python --python "$PYTHON" - a < program.py', ["0 a"]),
        ('PYPLEX_PYTHON="$PYTHON" pyplex python program.py', ["0"]),
        ("printf '%s\\n' '%use 1' 'import program' | pyplex python -n 2", ["1"]),
        ("echo '%all 6 * 7' | interactive_embedded_interpreter", ["[0] 42", "[1] 42"]),
        (
            'interactive_embedded_interpreter -n 1 --python "$PYTHON" --compute-threads 1 '
            "--python_path a:b --pyscript program.py",
            ["0"],
        ),
    ],
)
def test_python(shell, tmp_path, line, output):
    (tmp_path / "program.py").write_text(PROGRAM)
    assert sorted(shell(line).splitlines()) == output


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("pyplex", 2),
        ("pyplex absent", 2),
        ("pyplex run", 2),
        ("pyplex run model.pt --absent", 2),
        ("pyplex bench model.pt --interpreters none", 2),
        ("pyplex inspect", 2),
        ("pyplex doctor -n none", 2),
        ("pyplex serve", 2),
        ("pyplex run absent.pt", 1),
        ("pyplex bench model.pt --interpreters 1 --input absent.npy", 1),
        ("pyplex inspect x.npy", 1),
        ("pyplex serve --model-repository absent --port 0", 1),
        ("PYPLEX_PYTHON=absent pyplex python -c pass", 1),
        ("pyplex python -c 'raise ValueError'", 1),
        ("pyplex python -c 'raise SystemExit(3)'", 3),
    ],
)
def test_exit_statuses(shell, line, status):
    assert shell(line, status) == ""


def test_a_model_script_and_its_flags(shell, build, tmp_path):
    assert shell("pyplex --prefix") == f"{build.resolve()}\n"
    assert {"--import", "--trust-remote-code"} <= set(shell("pyplex serve --help").split())
    (tmp_path / "net.py").write_text("def load(): return lambda lines, n: len(lines) * n")
    shell("printf 'a\\nb\\n' >a.txt; echo 3 >n.json")
    shell("pyplex run net.py --import json --trust-remote-code -i a.txt -i n=n.json -o y.npy")
    assert np.load(tmp_path / "y.npy") == 6
    assert json.loads(shell("pyplex inspect net.py --json"))["kind"] == "model.py"


def test_bench_with_sessions_on_a_device(shell):
    line = "pyplex bench model.pt -i x.npy --sessions 2 --device cpu --dtype float32 --seconds 0.1"
    report = json.loads(shell(f"{line} --json"))
    assert (report["interpreters"], report["sessions"], report["callers"]) == (1, 2, 2)


def test_bench_tune(shell):
    line = "pyplex bench model.pt -i x.npy --tune --max-memory-mib 99999 --max-p99-ms 9999"
    one_core = f"taskset -c {min(os.sched_getaffinity(0))}"
    report = json.loads(shell(f"{one_core} {line} --seconds 0.1 --json"))
    check_keys(report, "cores gil_share")
    check_keys(report["splits"][0], "interpreters sessions compute_threads calls_per_second")
    check_keys(report["splits"][0], "latency_ms memory_mib excluded")
    assert report["flags"] == "-n 1 --sessions 1 --compute-threads 1"
