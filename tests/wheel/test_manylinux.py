"""The wheels of scripts/wheel, on systems that have no compiler and none of pyplex's libraries."""

import os
import platform
import shutil
import sys
from pathlib import Path

import pytest
from environments import ECHO, Environment, definitions
from outside import ROOT, attempt, run

pytestmark = pytest.mark.full

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pyplex")
DEBIAN_NAMES = {"x86_64": "amd64", "aarch64": "arm64"}
# Usage: sh -c ENTER TREE PROGRAM [ARGUMENT]...
ENTER = 'for d in dev proc; do mkdir -p "$0/$d"; mount --rbind /$d "$0/$d"; done; chroot "$0" "$@"'


def make_wheel(folder, *options):
    wheel = Path(run(ROOT / "scripts/wheel", "--output", folder, *options).strip())
    assert "manylinux" in wheel.name
    return wheel


def unpack_debian(tree, release, machine, *packages):
    script = 'source "$0/all.sh"; source "$0/debian_tree.sh"; debian_unpack "$@"'
    arguments = [tree, release, DEBIAN_NAMES[machine], "true", *packages]
    run("bash", "-euc", script, ROOT / "scripts/lib", *arguments)


def test_a_wheel_installs_into_a_new_environment(tmp_path):
    wheel = make_wheel(tmp_path, *(f"-D{each}" for each in definitions()))
    assert "is consistent with" in " ".join(
        run(CACHE / "wheel-tools/bin/auditwheel", "show", wheel).split()
    )
    environment = Environment(tmp_path / "venv")
    environment.install(wheel)
    environment.check()


def test_a_wheel_runs_in_a_clean_debian(tmp_path):
    release, tree = platform.freedesktop_os_release()["VERSION_CODENAME"], tmp_path / "debian"
    options = [f"-D{each}" for each in definitions()]
    wheel = make_wheel(tmp_path, "--python", "/usr/bin/python3", *options)
    unpack_debian(tree, release, platform.machine(), "python3-venv", "dash", "libstdc++6")
    if not (tree / "lib64").exists():
        (tree / "lib64").symlink_to("usr/lib64")
    assert not [*tree.glob("usr/bin/*gcc*"), *tree.glob("usr/lib/*/libzip*")]
    shutil.copy(wheel, tree)
    (tree / "model").mkdir()
    (tree / "model/model.py").write_text(ECHO)
    (tree / "tmp").mkdir(exist_ok=True)

    inside = ["unshare", "--map-root-user", "--mount", "sh", "-ec", ENTER, tree]
    run(*inside, "/usr/bin/python3", "-m", "venv", "/venv")
    run(*inside, "/venv/bin/pip", "install", "--no-index", "--no-deps", f"/{wheel.name}")
    command = [*inside, "/venv/bin/pyplex", "run", "/model"]
    library = f"lib{(tree / 'usr/bin/python3').readlink().name}"
    assert f"install {library}" in attempt(*command).stderr
    unpack_debian(tree, release, platform.machine(), library)
    assert "/venv False" in run(*command)


if platform.machine() == "x86_64":

    def test_a_wheel_for_aarch64(tmp_path):
        wheel = make_wheel(tmp_path, "--aarch64")
        assert "-cp313-cp313-" in wheel.name and wheel.name.endswith("aarch64.whl")
        tree = tmp_path / "debian"
        unpack_debian(tree, "trixie", "aarch64", "python3", "libpython3.13", "libstdc++6")
        run(sys.executable, "-m", "zipfile", "-e", wheel, tmp_path / "packages")
        program = tmp_path / "packages/pyplex/bin/pyplex"
        program.chmod(0o755)
        (tmp_path / "model").mkdir()
        (tmp_path / "model/model.py").write_text(ECHO)
        emulator = [CACHE / "aarch64/toolchain/bin/qemu-execve-aarch64", "-L", tree]
        python = ["--python", tree / "usr/bin/python3.13"]
        assert f"{tree}/usr False" in run(*emulator, program, "run", *python, tmp_path / "model")
