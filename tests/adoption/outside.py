"""Builds and runs programs as a user would: outside the checkout, with a plain environment."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = Path(os.environ.get("PYPLEX_TEST_BUILD") or ROOT / "build")

# What the hosts print for the packaged Scaler, given the rows 0 1 2 3 and 4 5 6 7.
TOTALS = "totals: 20 60\n"

_UNWANTED = ("LD_LIBRARY_PATH", "LD_PRELOAD", "CMAKE_PREFIX_PATH", "PKG_CONFIG_PATH", "PYTHONPATH")


def attempt(*command, folder="/", **variables):
    environment = {name: value for name, value in os.environ.items() if name not in _UNWANTED}
    environment.update((name, str(value)) for name, value in variables.items())
    return subprocess.run(
        [str(word) for word in command],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        timeout=3000,
    )


def run(*command, **options):
    """Return the standard output of a command that must succeed."""
    done = attempt(*command, **options)
    assert done.returncode == 0, f"{command} gave {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def setting(name):
    """Return a variable from the CMake cache of the build under test."""
    return re.search(f"^{name}:.*?=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)[1]


def other_python(age):
    variable = f"PYPLEX_TEST_{age.upper()}_PYTHON"
    assert variable in os.environ, f"{variable} is not set: run scripts/test --full"
    return Path(os.environ[variable])


def commit_working_tree(work):
    """Return a new repository that holds the working tree as it is, committed or not."""
    git = ["git", f"--git-dir={work}/pyplex.git", f"--work-tree={ROOT}"]
    run("git", "init", "--bare", "--initial-branch=main", work / "pyplex.git")
    run(*git, "add", "--all", folder=ROOT)
    run(*git, "-c", "user.name=test", "-c", "user.email=", "commit", "--no-gpg-sign", "-m", "All")
    return work / "pyplex.git"


def configure_command(source, work, *definitions):
    """Copy a project out of the checkout, and return the command that configures it."""
    copy = shutil.copytree(source, work / "source", dirs_exist_ok=True)
    return ["cmake", "-S", copy, "-B", work / "build", "-G", "Ninja", *definitions]


def build_project(source, work, *definitions, targets=("all",)):
    run(*configure_command(source, work, *definitions))
    run("cmake", "--build", work / "build", "--parallel", "2", "--target", *targets)
    return work / "build"


def build_native(prefix, work, *targets):
    return build_project(HERE / "native", work, f"-DCMAKE_PREFIX_PATH={prefix}", targets=targets)


def pkg_config(prefix, *arguments):
    folder = next(prefix.rglob("pkgconfig"))
    return shlex.split(run("pkg-config", *arguments, PKG_CONFIG_PATH=folder))


class Libtorch:
    """The libtorch inside a Python environment."""

    def __init__(self, python):
        environment = Path(python).parents[1]
        package = next(environment.glob("lib/python3*/site-packages/torch"))
        # conda-forge moved the headers and libraries out of the Python package.
        self.root = package if (package / "include/ATen").exists() else environment
        self.version = re.search(r"__version__ = '(.*)'", (package / "version.py").read_text())[1]
        self.environment = environment

    def definitions(self, prefix):
        """What a project needs to find this libtorch, and the pyplex in `prefix`."""
        found = [f"-DCMAKE_PREFIX_PATH={prefix};{self.root};{self.environment}"]
        if self.root != self.environment:
            found.append(f"-DCMAKE_MODULE_PATH={HERE / 'libtorch/wheel'}")
        if (self.environment / "lib/libstdc++.so").exists():
            # It was built with a newer compiler than the system's.
            found.append(f"-DCMAKE_CXX_STANDARD_LIBRARIES={self.environment}/lib/libstdc++.so")
        return found
