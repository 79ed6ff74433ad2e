"""A project outside the checkout cross-builds against an installed tree that has been moved."""

import shutil

import pytest
from machines import BUILD, DEFAULT_CPU, EMULATOR, PYTHONS, ROOT, Command, output_of

PROJECT = """\
cmake_minimum_required(VERSION 3.20)
project(host CXX)
find_package(pyplex REQUIRED)
add_executable(serve_model serve_model.cpp)
set_target_properties(serve_model PROPERTIES RUNTIME_OUTPUT_DIRECTORY bin)
target_link_libraries(serve_model PRIVATE pyplex::pyplex ${CMAKE_DL_LIBS})
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    output_of("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def test_an_installed_host(prefix, served_model, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    shutil.copy(ROOT / "tests/aarch64/serve_model.cpp", tmp_path)
    build = tmp_path / "build"
    toolchain = (BUILD / ".options").read_text().splitlines()
    package = f"-Dpyplex_DIR={next(prefix.rglob('pyplexConfig.cmake')).parent}"
    output_of("cmake", "-S", tmp_path, "-B", build, "-G", "Ninja", *toolchain, package)
    output_of("cmake", "--build", build)
    outcome = DEFAULT_CPU.run(served_model.command(PYTHONS["debian"], build=build))
    assert served_model.check(outcome)["machine"] == "aarch64"


def test_the_installed_command_uses_the_installed_bridge(prefix):
    code = "print(open('/proc/self/maps').read())"
    maps = DEFAULT_CPU.run(Command([prefix / "bin/pyplex", "python", "-c", code])).check()
    bridges = [line.split()[-1] for line in maps.splitlines() if "/bridge-" in line]
    assert bridges and all(path.startswith(f"{prefix}/") for path in bridges)


def test_torch_at_the_installed_prompt(prefix):
    typed = r"printf 'import torch\ntorch.zeros(100)\n' | " + '"$@"'
    prompt = prefix / "bin/interactive_embedded_interpreter"
    printed = output_of("sh", "-c", typed, "sh", EMULATOR, prompt)
    assert printed[printed.index("tensor([") :].count("0.") == 100, printed
