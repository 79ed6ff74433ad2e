import os
import re
import shutil
import signal

import pytest

PYTHON_STACK = """Python stack of interpreter 1, most recent call first:
  File "<string>", line 4, in inner
  File "<string>", line 6, in äußere_関数
  File "<string>", line 7, in <module>
"""


@pytest.fixture
def crash(run, fixtures, with_faults):
    """Gives what the host printed, having checked that it died by the signal."""

    def crash(statement, by=signal.SIGSEGV, mode="report", **options):
        host = fixtures / "crashing_host"
        return run(host, mode, with_faults(statement), status=-by, **options).stderr

    return crash


def functions(report):
    return re.findall(r"^  #\d+ ([^ (]+)", report, re.MULTILINE)


def test_names_the_frames_from_the_fault_through_python_to_main(crash, faulting_line):
    report = crash("faults.writeNowhere()")
    assert "fatal signal SIGSEGV (segmentation fault) at 0x10 in thread" in report
    assert PYTHON_STACK in report
    assert "interpreter 0" not in report
    first = rf"#0 faults::store\(int\) at \S*faults.cpp:{faulting_line} \(\S*/libfaults.so\+0x"
    assert re.search(first, report)
    names = functions(report)
    assert names[1] == "writeNowhere"
    assert names.index("ffi_call") < names.index("_PyEval_EvalFrameDefault") < names.index("main")


def test_a_host_that_does_not_opt_in_gets_no_report(crash):
    assert crash("faults.writeNowhere()", mode="silent") == ""


def test_the_command_reports_a_crash_inside_torch(pyplex):
    program = (
        "import ctypes, mmap, torch\n"
        "x = torch.frombuffer(mmap.mmap(-1, 65536), dtype=torch.float32)\n"
        "ctypes.CDLL(None).mprotect(ctypes.c_void_p(x.data_ptr()), 65536, 0)\n"
        "x.sum()"
    )
    report = pyplex("python", "-c", program, status=-signal.SIGSEGV).stderr
    assert 'File "<string>", line 4, in <module>' in report
    assert re.search(r"at::_ops::sum::call.*libtorch_cpu.so", report)
    assert "_PyEval_EvalFrameDefault" in functions(report)


def test_a_call_through_a_null_pointer_still_shows_the_caller(crash):
    assert functions(crash("faults.callNothing()"))[:2] == ["0x0", "callNothing"]


def test_works_with_the_heap_corrupt_and_locked(crash):
    hosts_heap = os.environ | {"PYPLEX_PRIVATE_HEAP": "0"}
    report = crash("faults.corruptHeap()", by=signal.SIGABRT, env=hosts_heap)
    assert PYTHON_STACK in report
    assert {"abort", "corruptHeap", "main"} <= {f.removeprefix("__GI_") for f in functions(report)}


@pytest.mark.parametrize(
    "statement",
    [
        "faults.overflowStack()",
        "t = threading.Thread(target=faults.overflowStack); t.start(); t.join()",
    ],
    ids=["the host's thread", "Python's thread"],
)
def test_a_stack_overflow_is_reported_briefly(crash, statement):
    report = crash(statement)
    assert "Python stack of interpreter 1" in report
    assert re.search(r"faults::recurse\(int\).*\n +\(\d{4,} times\)\n.* overflowStack ", report)
    assert report.count("\n") < 200


def test_a_smashed_stack_ends_the_native_part_only(crash):
    report = crash("faults.smashStack()")
    assert PYTHON_STACK in report
    assert functions(report)[:2] == ["faults::store", "smashStack"]


def test_a_smashed_python_ends_the_python_part_only(crash):
    report = crash("faults.smashObject(ctypes.c_void_p(id(äußere_関数.__code__.co_name)), 40)")
    assert "line 4, in inner\n  (the rest is damaged" in report
    assert "main" in functions(report)


def test_a_thread_without_python(crash):
    report = crash("faults.crashOnNativeThread()")
    assert "The thread is running no Python code." in report
    assert functions(report)[:2] == ["faults::store", "writeNowhere"]


def test_threads_that_crash_at_once_give_one_whole_report(crash):
    report = crash(
        "gate = threading.Barrier(4); "
        "[threading.Thread(target=lambda: (gate.wait(), faults.writeNowhere())).start() "
        "for _ in range(4)]; threading.Event().wait()"
    )
    assert report.count("fatal signal") == 1
    assert "start_thread" in report or "libc.so" in report.splitlines()[-1]


@pytest.mark.parametrize("name", ["SIGBUS", "SIGFPE", "SIGILL", "SIGSYS", "SIGTRAP"])
def test_a_signal_that_is_sent_is_fatal_too(crash, name):
    report = crash(f"signal.raise_signal(signal.{name})", by=signal.Signals[name])
    assert f"fatal signal {name} " in report
    assert PYTHON_STACK in report


@pytest.mark.parametrize("mode", ["chain", "recrash"])
def test_the_earlier_handler_runs_once_after_the_report(crash, mode):
    report = crash("faults.writeNowhere()", mode=mode)
    assert report.count("fatal signal") == report.count("the host's handler") == 1
    assert report.endswith(")\nthe host's handler saw 0x10\n")


def test_output_that_blocks_does_not_keep_the_process_alive(crash):
    assert crash("faults.writeNowhere()", mode="blocked") == ""


def test_output_that_is_closed_does_not_change_the_signal(crash):
    crash("r, w = os.pipe(); os.close(r); os.dup2(w, 2); faults.writeNowhere()", mode="chain")


def test_without_descriptors_it_says_so(crash):
    report = crash(
        "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3)); faults.writeNowhere()"
    )
    assert PYTHON_STACK in report
    assert "three descriptors" in report


def test_without_the_helper_it_says_so(crash, build, tmp_path):
    shutil.copytree(build / "lib", "lib", True, shutil.ignore_patterns("crash-helper"))
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path / "lib")}
    report = crash("faults.writeNowhere()", env=environment)
    assert PYTHON_STACK in report
    assert "lib/pyplex/crash-helper cannot be run" in report


def test_options_that_cannot_work_are_refused(run, fixtures):
    assert run(fixtures / "crashing_host", "misuse", "pass").stdout.splitlines() == [
        "crash reports cannot go to descriptor 999: it is not open",
        "a crash report needs a timeout above 0",
    ]
