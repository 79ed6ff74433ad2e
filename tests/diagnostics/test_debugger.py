"""gdb, with no script, and the loader's trace."""

import os
import re


def test_gdb_names_private_frames_live_and_from_a_core(run, fixtures, with_faults, faulting_line):
    gdb = [
        "gdb",
        "-batch",
        "-nx",
        "-iex",
        "set auto-load off",
        "-iex",
        "set debuginfod enabled off",
    ]
    host = fixtures / "crashing_host"
    commands = ["set breakpoint pending on", "break writeNowhere", "run", "continue", "backtrace"]
    # The kernel's own cores go wherever the machine's settings say.
    commands.append("generate-core-file core")
    options = [word for command in commands for word in ("-ex", command)]
    # Without this, each thread's reserve for malloc adds 64 MiB to the core.
    environment = os.environ | {"MALLOC_ARENA_MAX": "1"}
    arguments = [host, "report", with_faults("faults.writeNowhere()")]
    live = run(*gdb, *options, "--args", *arguments, env=environment).stdout
    assert re.search(r"Breakpoint 1, writeNowhere \(\)", live)

    dead = run(*gdb, "-ex", "backtrace", host, "core").stdout
    os.remove("core")
    for output in live, dead:
        assert re.search(
            rf"#0 .*faults::store \(value=1\) at \S*faults.cpp:{faulting_line}", output
        )
        assert re.search(r"#1 .* in writeNowhere (.*\n)+#.* in _PyEval_EvalFrameDefault ", output)
        assert re.search(r"#\d+ .* in main \(", output)


def test_the_trace_shows_each_step_of_a_load(pyplex, fixtures):
    program = (
        "import ctypes\n"
        "ctypes.CDLL('libfaults.so')\n"
        "try: ctypes.CDLL('libabsent.so')\n"
        "except OSError: pass"
    )
    environment = os.environ | {"LD_LIBRARY_PATH": str(fixtures), "PYPLEX_DEBUG": "libs"}
    trace = pyplex("python", "-c", program, env=environment).stderr
    steps = [
        "libc.so.6: part of glibc",
        "searching for libfaults.so",
        f"trying {fixtures}/libfaults.so (LD_LIBRARY_PATH)",
        f"mapped {fixtures}/libfaults.so at 0x",
        f"initialising {fixtures}/libfaults.so",
        "searching for libabsent.so",
        f"trying {fixtures}/libabsent.so (LD_LIBRARY_PATH)",
    ]
    places = [trace.index(step) for step in steps]
    assert places == sorted(places)

    del environment["PYPLEX_DEBUG"]
    assert pyplex("python", "-c", program, env=environment).stderr == ""
