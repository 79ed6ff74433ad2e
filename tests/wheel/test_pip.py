"""From `pip install` to a served model, outside the checkout."""

import re
import sys

import numpy
import pytest
from environments import Environment, definitions
from harness import Server, text
from outside import BUILD, ROOT, attempt, build_project, commit_working_tree, run, setting

# The backend sets the build type itself.
AS_BUILT = [f"--config-settings=cmake.define.{each}" for each in definitions()] + [
    f"--config-settings=cmake.build-type={setting('CMAKE_BUILD_TYPE')}"
]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("venv"))
    environment.install(f"{ROOT}[hf,triton]", *AS_BUILT, f"--config-settings=build-dir={BUILD}-pip")
    return environment


def test_the_readmes_command_serves_a_pretrained_model(installed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = re.search(r"(?m)^pyplex serve (.*)", (ROOT / "README.md").read_text())[1].split()
    with Server(*arguments, "-n", 1, command=[installed.pyplex]) as server:
        texts = ["A cat sleeps.", "A kitten takes a nap.", "Interest rates rose."]
        vectors = numpy.reshape(
            server.infer("embed", text("text", *texts)).outputs()["embedding"], (3, 384)
        )
    itself, kitten, rates = vectors @ vectors[0]
    assert itself == pytest.approx(1, abs=1e-4)
    assert kitten > rates + 0.3


def test_it_runs_its_own_environment_unless_told_otherwise(installed):
    installed.check()
    prefix = ["python", "-c", "import sys; print(sys.prefix)"]
    assert run(installed.python, "-m", "pyplex", *prefix) == f"{installed.folder}\n"
    assert run(installed.pyplex, *prefix, PYPLEX_PYTHON=sys.executable) == f"{sys.prefix}\n"


def test_the_module_imports_in_a_plain_python(installed):
    source = (
        "import pyplex; print(pyplex.is_cancelled(), issubclass(pyplex.InputError, ValueError))"
    )
    assert run(installed.python, "-c", source) == "False True\n"


def test_a_host_builds_against_the_folder_that_it_prints(installed, tmp_path):
    prefix = run(installed.pyplex, "--prefix").strip()
    assert prefix.startswith(str(installed.folder))
    (tmp_path / "project").mkdir()
    (tmp_path / "project/CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(host CXX)\nfind_package(pyplex REQUIRED)\n"
        f"add_executable(host {ROOT}/examples/hello/main.cpp)\n"
        "target_link_libraries(host pyplex::pyplex)"
    )
    built = build_project(tmp_path / "project", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    assert run(built / "host", PATH=installed.folder / "bin")


def test_one_error_names_each_missing_system_package(tmp_path):
    hidden = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_LIBRARY=ONLY"]
    options = [f"-DPYPLEX_PYTHONS={sys.executable}", "-DPYPLEX_BUILD_TESTS=OFF"]
    options += [f"-D{each}" for each in definitions()]
    done = attempt("cmake", "-S", ROOT, "-B", tmp_path, *hidden, *options)
    assert re.search("apt install .*libzip-dev.*libsimdjson-dev", done.stderr)


@pytest.mark.full
def test_a_git_url(tmp_path):
    environment = Environment(tmp_path / "venv")
    environment.install(f"pyplex[hf] @ git+file://{commit_working_tree(tmp_path)}")
    environment.check()


@pytest.mark.full
def test_an_sdist(tmp_path):
    environment = Environment(tmp_path / "venv")
    environment.install("build")
    run(environment.python, "-m", "build", "--sdist", "--outdir", tmp_path, ROOT)
    environment.install(*tmp_path.glob("pyplex-*.tar.gz"), *AS_BUILT)
    environment.check()
