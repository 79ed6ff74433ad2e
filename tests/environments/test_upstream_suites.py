"""CPython's and numpy's own tests end the same way in an interpreter as under the python command.

Modules that are slow, or that use the network, a terminal or a display, are left out.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from xml.etree import ElementTree

import pytest
from comparison import THREAD_VARIABLES, pyplex_python, python_for, run

CPYTHON = {
    "language": """
        grammar builtin class descr dict set list tuple int float complex bytes memoryview
        generators coroutines asyncgen exceptions exception_group baseexception with scope super
        iter enumerate range slice sort fstring patma syntax compile code frame funcattrs
        gc finalization weakset context dataclasses enum typing abc types""",
    "native_modules": """
        array struct math cmath fractions decimal random bisect heapq deque collections functools
        operator re json csv marshal copy binascii base64 zlib gzip bz2 hashlib hmac secrets
        sqlite3 ctypes pyexpat xml_etree_c codecs ucn multibytecodec zoneinfo dbm crypt""",
    "files": """
        os posix fileio file tempfile shutil pathlib glob stat mmap fcntl select poll epoll
        resource pwd grp errno time strftime strptime locale _locale""",
    "imports": """
        import importlib pkgutil runpy zipimport module sysconfig sys atexit warnings
        sys_settrace sys_setprofile cprofile tracemalloc""",
    "threads_and_processes": """
        thread threading threading_local queue sched popen fork1 wait4 subprocess
        asyncio.test_locks asyncio.test_futures asyncio.test_queues asyncio.test_taskgroups
        asyncio.test_threads""",
}
NUMPY = """
    _core.tests.test_umath _core.tests.test_numeric _core.tests.test_dtype _core.tests.test_einsum
    _core.tests.test_indexing _core.tests.test_errstate
    _core.tests.test_dlpack _core.tests.test_memmap _core.tests.test_longdouble
    _core.tests.test_print _core.tests.test_cpu_dispatcher _core.tests.test_datetime
    linalg.tests.test_linalg fft polynomial
    random.tests.test_generator_mt19937 random.tests.test_direct lib.tests.test_function_base
    tests.test_ctypeslib tests.test_reloading"""

# The tests that differ, under the row of docs/reference/isolation.md that says why.
EXPLAINED = {
    "Time zone": ["*.TimeTestCase.test_tzset", "*.CacheTests.test_TimeRE_recreation_timezone"],
}


def outcomes_in(report):
    outcomes = {}
    for case in ElementTree.parse(report).iter("testcase"):
        name = ".".join(filter(None, [case.get("classname"), case.get("name")]))
        marks = [child for child in case if child.tag in ("failure", "error", "skipped")]
        outcomes[name] = (marks[0].tag, marks[0].text or "") if marks else ("passed", "")
    return outcomes


def run_suite(folder, *command):
    folder.mkdir()
    report = folder / "report.xml"
    variables = {"PYTHONUTF8": "1", **dict.fromkeys(THREAD_VARIABLES, "1")}
    _, output = run(*command, f"--junit-xml={report}", cwd=folder, **variables)
    assert report.exists(), f"the run under {folder.name} did not finish:\n{output}"
    return outcomes_in(report)


def compare(python, folder, arguments):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run_suite, folder / "stock", python, *arguments)
        ours = run_suite(folder / "pyplex", *pyplex_python(python), *arguments)
    check_differences(ours, running.result())


def check_differences(ours, stock):
    assert sum(result == "passed" for result, _ in stock.values()) > len(stock) / 2

    patterns = [pattern for row in EXPLAINED.values() for pattern in row]
    absent = ("absent", "")
    different = [n for n in stock if stock[n][0] == "passed" != ours.get(n, absent)[0]]
    unexplained = [n for n in different if not any(fnmatchcase(n, each) for each in patterns)]
    print(f"{len(stock)} tests, {len(different)} differ")
    assert not unexplained, "\n".join(f"{n}: {' '.join(ours.get(n, absent))}" for n in unexplained)


@pytest.mark.parametrize("group", CPYTHON)
def test_cpython(group, tmp_path):
    modules = [f"test_{name}" for name in CPYTHON[group].split()]
    compare(python_for("system"), tmp_path, ["-m", "test", *modules])


def test_numpy(tmp_path):
    modules = [f"numpy.{name}" for name in NUMPY.split()]
    options = ["-q", "-p", "no:cacheprovider", "-m", "not slow", "-c", os.devnull]
    compare(python_for("libraries"), tmp_path, ["-m", "pytest", *options, "--pyargs", *modules])
