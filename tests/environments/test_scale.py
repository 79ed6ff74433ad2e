"""Many interpreters in one process. The cases named slow are for the full suite."""

import json
import re
import resource
import shlex
from pathlib import Path

import pytest
from comparison import BUILD, output_of, python_for, run

START_MANY = BUILD / "bin/start_many"
DEFAULT_MAP_COUNT = 65530
MANAGER_THREADS = 2
# Each of these loads native libraries, and sets up TLS, keys or the environment.
NATIVE_MODULES = ("ssl", "sqlite3", "ctypes", "decimal")


def start(count, *imports, compute_threads=1, **variables):
    output = output_of(START_MANY, str(count), str(compute_threads), *imports, **variables)
    print(count, *imports, output)
    return json.loads(output.splitlines()[-1])


def check_linear(few, many, ratio):
    for figure in ("mib", "mappings"):
        assert many[figure] <= 1.1 * ratio * few[figure], figure


def test_256_without_torch():
    few, many = start(16), start(256)
    check_linear(few, many, 16)
    assert many["mappings_after_calls"] < DEFAULT_MAP_COUNT
    assert many["threads"] <= 256 + MANAGER_THREADS


def test_slow_96_with_torch():
    few, many = start(6, "torch"), start(96, "torch")
    check_linear(few, many, 16)
    assert many["mappings_after_calls"] < DEFAULT_MAP_COUNT
    assert many["threads"] <= 96 + MANAGER_THREADS


def test_slow_threads_do_not_grow_with_callers():
    assert start(2, "torch", compute_threads=4)["threads"] <= 2 * 4 + MANAGER_THREADS


def test_slow_a_tokenizer_keeps_to_the_compute_threads(tmp_path):
    (tmp_path / "tokenize_batch.py").write_text(
        "from tokenizers import Tokenizer, models\n"
        "Tokenizer(models.BPE()).encode_batch(['text'] * 100)\n"
    )
    variables = {"PYPLEX_PYTHON": python_for("libraries"), "PYTHONPATH": str(tmp_path)}
    assert start(4, "tokenize_batch", **variables)["threads"] <= 4 * 2 + MANAGER_THREADS


@pytest.mark.parametrize("tries", [3, pytest.param(100, id="slow")])
def test_parallel_starts_never_race(tries):
    # Each try is a new process, since the races are mostly in what a process does once.
    for attempt in range(1, tries + 1):
        if attempt % 25 == 0:
            start(3, "torch")
        else:
            start(6, *NATIVE_MODULES)


def start_with_module(folder, count, source, before=":"):
    """Each interpreter runs `source` as it starts. Also gives how many did."""
    (folder / "greedy.py").write_text(f"import os\nos.write(1, b'imported\\n')\n{source}\n")
    command = f"{before}; exec {shlex.quote(str(START_MANY))} {count} 1 greedy"
    status, output = run("sh", "-c", command, PYTHONPATH=str(folder))
    return status, output, output.count("imported\n")


def test_says_how_to_raise_the_mappings_before_starting(tmp_path):
    limit = int(Path("/proc/sys/vm/max_map_count").read_text())
    count = min(4096, max(100, limit // 500))
    each = 2 * limit // count
    # Shared mappings never merge.
    source = f"import mmap\nkept = [mmap.mmap(-1, 4096) for _ in range({each})]"
    status, output, started = start_with_module(tmp_path, count, source)
    assert (status, started) == (1, 2), output
    assert f"vm.max_map_count is {limit}" in output
    assert int(re.search(r"sysctl -w vm.max_map_count=(\d+)", output)[1]) > count * each


def test_the_advice_on_descriptors_is_enough(tmp_path):
    source = "kept = [os.open(os.devnull, os.O_RDONLY) for _ in range(10)]"
    status, output, started = start_with_module(tmp_path, 12, source, "ulimit -Sn 64")
    assert (status, started) == (1, 2), output
    assert re.search(r"room for about [4-6] of the 12 interpreters", output), output

    advised = int(re.search(r"raise it with ulimit -n (\d+)", output)[1])
    assert advised <= resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    status, output, started = start_with_module(tmp_path, 12, source, f"ulimit -Sn {advised}")
    assert (status, started) == (0, 12), output


def test_slow_initial_exec_tls_in_many_interpreters(tmp_path):
    # OpenGL has such a variable. Debian's torch needs it, and so does OpenCV unless it is headless.
    (tmp_path / "opengl.py").write_text("import ctypes\nctypes.CDLL('libGL.so.1')\n")
    variables = {"PYPLEX_PYTHON": python_for("system"), "PYTHONPATH": str(tmp_path)}
    assert start(96, "opengl", **variables)["mappings"] > 96 * 20
