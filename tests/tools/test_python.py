"""pyplex python, mostly by comparison with the python command."""

import os
import py_compile
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

DESCRIBE = """
import pickle, sys
class Own: pass
print(ascii(sys.argv), ascii(sys.orig_argv[-9:]), sys.path[0], sorted(globals()), __name__)
print(globals().get("__file__"), __package__, __spec__ and __spec__.name, type(__loader__))
print(sys.modules["__main__"].__dict__ is globals(), type(pickle.loads(pickle.dumps(Own()))))
"""
AWKWARD = ["-n", "5", "--help", "--", "-c", "[a,b]", "", "--python=x", os.fsdecode(b"\xff")]
INDEX = "import os, sys; index = int(os.environ['PYPLEX_INTERPRETER'])\n"


@pytest.fixture
def compare(run, pyplex, monkeypatch):
    monkeypatch.setenv("PYTHONUTF8", "1")

    def compare(*arguments, **options):
        stock = run(sys.executable, *arguments, status=None, **options)
        ours = pyplex("python", *arguments, status=stock.returncode, **options)
        assert (ours.stdout, ours.stderr) == (stock.stdout, stock.stderr)
        return ours

    return compare


@pytest.mark.parametrize(
    "program",
    [
        ["-c", DESCRIBE],
        ["-c" + DESCRIBE],
        ["-m", "app"],
        ["-m", "app.script"],
        ["app/script.py"],
        ["link.py"],
        ["compiled.pyc"],
        ["app"],
        ["app.zip"],
        ["-"],
    ],
    ids=lambda program: " ".join(program)[:16],
)
def test_each_way_to_name_a_program(compare, program):
    os.mkdir("app")
    Path("app/script.py").write_text(DESCRIBE)
    Path("app/__main__.py").write_text(DESCRIBE)
    os.symlink("app/script.py", "link.py")
    py_compile.compile("app/script.py", "compiled.pyc")
    with zipfile.ZipFile("app.zip", "w") as archive:
        archive.writestr("__main__.py", DESCRIBE)
    assert "'--help', '--', '-c'" in compare(*program, *AWKWARD, input=DESCRIBE).stdout


SCRIPTS = {
    "exit": "raise SystemExit",
    "exit 3": "import sys; sys.exit(3)",
    "exit -1": "import sys; sys.exit(-1)",
    "exit with text": "import sys; sys.exit('why')",
    "traceback": "def f():\n    1 / 0\ntry:\n    f()\nfinally:\n    print('out')\n    [][0]",
    "syntax error": "x = (1,\n2",
    "interrupt": "raise KeyboardInterrupt",
    "excepthook": "import sys; sys.excepthook = lambda *e: print(e[2].tb_lineno, e[1]); 1 / 0",
    "threads, then atexit": """
import atexit, sys, threading, time
atexit.register(print, "atexit")
threading.Thread(target=lambda: (time.sleep(0.2), print("thread"))).start()
threading.Thread(target=time.sleep, args=[1000], daemon=True).start()
print(threading.current_thread() is threading.main_thread(), threading.active_count())
sys.exit(4)
""",
    "finaliser": "class Late:\n    __del__ = lambda self: print('gone')\nlate = Late()",
    "fork": "import os, sys, warnings\nwarnings.simplefilter('ignore')\n"
    "if os.fork() == 0: sys.exit(7)\nprint(os.waitstatus_to_exitcode(os.wait()[1]))",
    "stdin": "print(input().upper())",
    "asyncio": "import asyncio\nprint(asyncio.run(asyncio.sleep(0, 'done')))",
    "BOM and CRLF": b"\xef\xbb\xbfprint('''\xc3\xa9\r\n''')\r\n",
    "latin-1": b"# coding: latin-1\nprint('\xe9')",
    "empty": "",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_ends_as_in_python(compare, name):
    source = SCRIPTS[name]
    Path("script.py").write_bytes(source if isinstance(source, bytes) else source.encode())
    compare("script.py", input="line\n")


def test_a_missing_module(compare):
    assert "No module named absent" in compare("-m", "absent").stderr


def test_a_traceback_from_code_has_only_its_frames(pyplex):
    lines = pyplex("python", "-c", "1 / 0", status=1).stderr.splitlines()
    assert [line for line in lines if "File" in line] == ['  File "<string>", line 1, in <module>']
    assert lines[-1] == "ZeroDivisionError: division by zero"


def test_all_run_at_once_in_one_process(pyplex):
    code = INDEX + (
        "import time\nopen(str(index), 'w').close()\n"
        "while len(os.listdir()) < 3: time.sleep(0.01)\nprint(index, os.getpid(), id(None))"
    )
    lines = pyplex("python", "-n3", "-", input=code).stdout.splitlines()
    indices, processes, nones = (set(column) for column in zip(*map(str.split, lines), strict=True))
    assert (indices, len(processes), len(nones)) == ({"0", "1", "2"}, 1, 3)


def test_one_failure_fails_the_command_and_stops_no_other(pyplex):
    code = INDEX + "print('ran'); sys.exit([0, 5, 6][index])"
    result = pyplex("python", "-n", "3", "-c", code, status=5)
    assert result.stdout == "ran\n" * 3
    assert "interpreter 1 failed with status 5" in result.stderr
    assert "interpreter 2 failed with status 6" in result.stderr
    assert "interpreter 0" not in result.stderr


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_lines_stay_whole(pyplex, stream):
    # Each line comes in parts, and some are longer than a pipe's buffer.
    code = INDEX + (
        "for size in [1, 3, 50000] * 40:\n"
        f"    for part in 'abc': print(str(index) * size, end='', file=sys.{stream}, flush=True)\n"
        f"    sys.{stream}.buffer.write(b'\\n')"
    )
    lines = getattr(pyplex("python", "-n", "3", "-u", "-c", code), stream).splitlines()
    expected = [digit * 3 * size for digit in "012" for size in [1, 3, 50000] * 40]
    assert sorted((line[0], len(line), len(set(line))) for line in lines) == sorted(
        (line[0], len(line), 1) for line in expected
    )


def test_a_last_line_without_an_end_is_kept(pyplex):
    assert pyplex("python", "-n", "2", "-c", "print('x', end='')").stdout == "xx"


@pytest.fixture
def start(build):
    """Starts code on 2 interpreters, and waits for a line from each."""
    processes = []

    def start(code):
        process = subprocess.Popen(
            [build / "bin/pyplex", "python", "-n", "2", "-c", code],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            # A shell's background job inherits an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        processes.append(process)
        assert [process.stdout.readline() for _ in range(2)] == [b"ready\n"] * 2
        return process

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.mark.parametrize("wait", ["time.sleep(1000)", "pass"])
def test_ctrl_c_raises_keyboard_interrupt_in_each(start, wait):
    process = start(
        f"import time\ntry:\n    print('ready')\n    while True: {wait}\nfinally: print('tidied')"
    )
    process.send_signal(signal.SIGINT)
    output, errors = process.communicate(timeout=60)
    assert process.returncode == -signal.SIGINT
    assert output == b"tidied\n" * 2
    assert errors.count(b"KeyboardInterrupt") == 2


def test_a_second_ctrl_c_ends_a_program_that_catches_the_first(start):
    process = start(
        "import time\ntry:\n    print('ready')\n    time.sleep(1000)\n"
        "except KeyboardInterrupt:\n    print('caught')\n    time.sleep(1000)"
    )
    process.send_signal(signal.SIGINT)
    assert [process.stdout.readline() for _ in range(2)] == [b"caught\n"] * 2
    process.send_signal(signal.SIGINT)
    assert process.wait(timeout=60) == -signal.SIGINT


def test_a_signal_from_outside_reaches_each_handler(start):
    process = start(
        "import signal, sys, time\nsignal.signal(signal.SIGTERM, lambda *_: sys.exit('tidied'))\n"
        "print('ready')\nwhile True: time.sleep(0.01)"
    )
    process.terminate()
    assert process.communicate(timeout=60)[1].count(b"tidied") == 2


def test_an_alarm_ends_a_sleep(pyplex):
    code = (
        "import signal, sys, time\nsignal.signal(signal.SIGALRM, lambda *_: sys.exit(5))\n"
        "signal.setitimer(signal.ITIMER_REAL, 0.2)\ntime.sleep(1000)"
    )
    pyplex("python", "-c", code, status=5)


def test_a_closed_pipe_is_an_exception(start):
    process = start("while True: print('ready')")
    process.stdout.close()
    assert process.wait(timeout=60) == 1
    assert process.stderr.read().count(b"BrokenPipeError") == 2
