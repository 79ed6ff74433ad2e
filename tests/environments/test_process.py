"""Programs that lean on the process around them do what they do under the python command."""

import os
from pathlib import Path

import pytest
from comparison import output_of, pyplex_python, python_for, run

CC, CXX = os.environ.get("CC", "cc"), os.environ.get("CXX", "c++")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build(compiler, name, source, *flags):
    library = Path(name).with_suffix(".so").resolve()
    library.parent.mkdir(exist_ok=True)
    Path(name).write_text(source)
    output_of(compiler, "-shared", "-fPIC", name, "-o", library, *flags)
    return library


def outcome(program, before=(), **variables):
    """The status and the output, which are the same under both."""
    python = python_for("default")
    stock = run(*before, python, "-c", program, **variables)
    assert run(*before, *pyplex_python(python), "-c", program, **variables) == stock
    return stock


WRITERS = {
    "c": (
        CC,
        """#include <stdio.h>
        #include <stdlib.h>
        static void end(void) { FILE* f = fopen("c.txt", "a"); fputs("written", f); fclose(f); }
        void start(void) { atexit(end); }""",
    ),
    "cpp": (
        CXX,
        """#include <fstream>
        extern "C" void start() { static std::ofstream file("cpp.txt"); file << "written"; }""",
    ),
    "f90": (
        "gfortran",
        """subroutine start() bind(c)
          open(10, file="f90.txt")
          write(10, "(a)") "written"
        end subroutine""",
    ),
}


def test_libraries_write_their_files_at_a_normal_end():
    libraries = [str(build(tool, f"{kind}.{kind}", text)) for kind, (tool, text) in WRITERS.items()]
    program = f"import ctypes\nfor library in {libraries}: ctypes.CDLL(library).start()"
    python = python_for("default")
    for command in ([python], pyplex_python(python)):
        output_of(*command, "-c", program)
        for kind in WRITERS:
            assert Path(f"{kind}.txt").read_text().strip() == "written", (command, kind)
            Path(f"{kind}.txt").unlink()


def test_a_preload_stands_in_for_a_library_that_is_too_old():
    """The usual cure for "GLIBCXX_3.4.30 not found"."""
    for folder, version in ("old", 1), ("new", 2):
        Path("versions").write_text(f"V{version} {{ version; }};")
        flags = "-Wl,-soname,libneeded.so,--version-script=versions"
        needed = build(CC, f"{folder}/libneeded.c", f"int version() {{ return {version}; }}", flags)
    source = "int version(); int ask() { return version(); }"
    build(CC, "user.c", source, needed, "-Wl,-rpath,$ORIGIN/old")
    program = "import ctypes\ntry: print(ctypes.CDLL('./user.so').ask())\nexcept OSError: print(0)"
    assert outcome(program) == (0, "0\n")
    assert outcome(program, LD_PRELOAD=str(needed)) == (0, "2\n")


def test_a_preload_supplies_a_library_that_no_search_finds():
    needed = build(CC, "hidden/libneeded.c", "int answer = 42;", "-Wl,-soname,libneeded.so")
    build(CC, "user.c", "extern int answer; int ask() { return answer; }", needed)
    program = "import ctypes; print(ctypes.CDLL('./user.so').ask())"
    assert outcome(program, LD_PRELOAD=str(needed)) == (0, "42\n")


def test_a_library_handles_its_own_faults_in_its_code_and_in_glibc():
    source = """#include <signal.h>
    #include <string.h>
    #include <sys/mman.h>
    static char* volatile page;
    static void repair(int number) { mprotect(page, 1, PROT_READ | PROT_WRITE); }
    int touch(int size) {
      signal(SIGSEGV, repair);
      page = mmap(0, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (size) memset(page, 21, size); else *page = 42;
      return *page;
    }"""
    build(CC, "faults.c", source)
    program = "import ctypes; touch = ctypes.CDLL('./faults.so').touch; print(touch(0), touch(9))"
    assert outcome(program) == (0, "42 21\n")


def test_deep_recursion_under_an_unlimited_stack():
    program = """
import json
for show in repr, json.dumps:
    nested = []
    for _ in range(200_000): nested = [nested]
    try: print(len(show(nested)))
    except RecursionError: print("too deep")
"""
    status, output = outcome(program, before=["sh", "-c", 'ulimit -s unlimited && exec "$@"', "-"])
    assert status == 0, output
