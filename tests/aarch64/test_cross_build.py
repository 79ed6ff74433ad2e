"""The cross build uses nothing of the build machine's but tools, and runs no target program."""

import os
import re
import shlex
from pathlib import Path

import pytest
from machines import BUILD, CACHE, EMULATOR, ROOT, SYSROOT, Command, output_of, run_natively

pytestmark = pytest.mark.quick


def tool(name, *arguments):
    return output_of(CACHE / f"bin/aarch64-linux-gnu-{name}", *arguments)


def is_for_the_target(path):
    toolchain = CACHE / "toolchain"
    allowed = (
        ROOT,
        SYSROOT,
        toolchain / "lib/gcc/aarch64-conda-linux-gnu",
        toolchain / "lib/python3.13/site-packages/pybind11/include",
    )
    return any(Path(BUILD, path).resolve().is_relative_to(top.resolve()) for top in allowed)


def our_libraries():
    bridges = list(BUILD.glob("lib/pyplex/*.so"))
    assert bridges
    return [BUILD / "lib/libpyplex.so", BUILD / "lib/libpyplex_loader.so", *bridges]


@pytest.fixture(scope="module")
def build_commands():
    return output_of("ninja", "-C", BUILD, "-t", "commands", "all", "serve_model")


def test_no_step_runs_a_target_program(build_commands):
    assert "aarch64-linux-gnu-g++" in build_commands
    assert EMULATOR.name not in build_commands
    for step in re.split(r"\n|&&", build_commands):
        program = Path(BUILD, shlex.split(step)[0]) if step.strip() else None
        assert not program or not program.is_file() or not program.is_relative_to(BUILD), step
        assert not program or not program.is_relative_to(SYSROOT), step


def test_no_header_is_the_build_machines():
    headers = set(re.findall(r"^    (.+)", output_of("ninja", "-C", BUILD, "-t", "deps"), re.M))
    assert any(header.endswith("/Python.h") for header in headers)
    assert [header for header in headers if not is_for_the_target(header)] == []


def test_no_library_is_the_build_machines(build_commands):
    paths = {
        word.removeprefix("-L")
        for word in shlex.split(build_commands)
        if re.fullmatch(r"-L/.*|/.*\.(a|so[.\d]*)", word)
    }
    assert any("libzstd" in path for path in paths)
    assert [path for path in paths if not is_for_the_target(path)] == []


def test_search_paths_are_relative():
    for binary in [*our_libraries(), BUILD / "bin/serve_model"]:
        for paths in re.findall(r"R(?:UN)?PATH.*\[(.*)\]", tool("readelf", "-d", binary)):
            assert all(path.startswith("$ORIGIN") for path in paths.split(":") if path), binary


def test_configuring_needs_no_emulator_and_ignores_host_prefixes(tmp_path):
    decoy = tmp_path / "decoy"
    for file in (decoy / "include/zstd.h", decoy / "lib/libzstd.so"):
        file.parent.mkdir(parents=True)
        file.touch()
    options = (BUILD / ".options").read_text().splitlines()
    options = [option for option in options if "EMULATOR" not in option]
    configure = ["cmake", "-S", ROOT, "-B", tmp_path / "build", "-G", "Ninja", *options]
    run_natively(Command(configure, {"CMAKE_PREFIX_PATH": str(decoy)})).check()
    cache = (tmp_path / "build/CMakeCache.txt").read_text()
    assert f"PYPLEX_zstd_LIBRARY:FILEPATH={SYSROOT}{os.sep}" in cache
    assert str(decoy) not in cache


def test_our_code_has_landing_pads_and_signs_return_addresses():
    for library in our_libraries():
        assert "AArch64 feature: BTI, PAC" in tool("readelf", "-n", library), library


@pytest.mark.parametrize("library", ["libpyplex.so", "libpyplex_loader.so"])
def test_atomics_choose_lse_at_run_time(library):
    symbols = tool("nm", BUILD / "lib" / library)
    assert "__aarch64_have_lse_atomics" in symbols
    assert "__aarch64_cas" in symbols
