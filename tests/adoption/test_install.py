"""An installed tree that has been moved serves a package through each of the three APIs."""

import re
import shutil
import sys

import pytest
from outside import (
    BUILD,
    HERE,
    ROOT,
    TOTALS,
    Libtorch,
    attempt,
    build_native,
    build_project,
    configure_command,
    pkg_config,
    run,
    setting,
)


def test_the_tree_has_every_bridge_and_no_test_program(prefix):
    bridges = {path.name for path in prefix.glob("lib*/**/pyplex/bridge-*.so")}
    assert f"bridge-cp3{sys.version_info.minor}.so" in bridges
    targets = (BUILD / "CMakeFiles/TargetDirectories.txt").read_text()
    assert bridges == {f"bridge-{abi}.so" for abi in re.findall(r"bridge_(cp\w+)\.dir", targets)}
    assert [path for path in prefix.glob("bin/*") if "test" in path.name] == []


def test_nothing_points_back_to_the_checkout_or_the_first_place(prefix):
    for path in prefix.rglob("*"):
        if path.suffix in (".cmake", ".pc"):
            text = path.read_text()
        elif path.is_file() and path.read_bytes().startswith(b"\x7fELF"):
            text = run("readelf", "--dynamic", path)
        else:
            continue
        for place in (ROOT, BUILD, prefix.with_name("first")):
            assert f"{place}/" not in text, path


def test_the_programs_run(prefix):
    if setting("PYPLEX_BUILD_TOOLS") != "ON":
        pytest.skip("the tools were not built")
    for program in prefix.glob("bin/*"):
        assert program.name in run(program, "--help")
    maps = run(prefix / "bin/pyplex", "python", "-c", "print(open('/proc/self/maps').read())")
    ours = re.findall(r" (/.*/(?:libpyplex|bridge-)[^/\n]*)$", maps, re.M)
    assert any("bridge-" in path for path in ours)
    assert [path for path in ours if not path.startswith(f"{prefix}/")] == []


def test_a_bridge_from_other_sources_is_refused(prefix, tmp_path):
    if setting("PYPLEX_BUILD_TOOLS") != "ON":
        pytest.skip("the tools were not built")
    copy = shutil.copytree(prefix, tmp_path / "copy", symlinks=True)
    bridge = next(copy.rglob(f"bridge-cp3{sys.version_info.minor}.so"))
    header = next(BUILD.glob("interpreter/*/bridge_stamp.h"))
    stamp = re.search(rb'"(\w+)"', header.read_bytes())[1]
    bridge.write_bytes(bridge.read_bytes().replace(stamp, stamp[::-1]))
    done = attempt(copy / "bin/pyplex", "python", "-c", "print('it ran')")
    assert (done.returncode, done.stdout) == (1, "")
    assert f"{bridge} is stale" in done.stderr and "scripts/build" in done.stderr


def test_find_package_gives_the_native_api_and_the_loader(prefix, package, tmp_path):
    build = build_native(prefix, tmp_path, "host", "loader_host")
    assert "rdynamic" not in run("ninja", "-C", build, "-t", "commands", "host")
    assert run(build / "host", package) == TOTALS
    assert run(build / "loader_host", build / "libcounter.so") == "1 2 1\n"


@pytest.mark.parametrize(
    ("component", "words"), [("nonsense", "no component nonsense"), ("torch", "needs libtorch")]
)
def test_find_package_says_what_is_missing(prefix, tmp_path, component, words):
    definitions = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_DISABLE_FIND_PACKAGE_Torch=ON"]
    command = configure_command(HERE / "native", tmp_path, *definitions)
    done = attempt(*command, f"-DCOMPONENTS={component}")
    assert done.returncode != 0
    assert words in " ".join(done.stderr.split())


def test_pkg_config(prefix, package, tmp_path):
    sources = [HERE / "native/host.cpp", HERE / "native/serve.cpp"]
    flags = pkg_config(prefix, "--cflags", "--libs", "pyplex")
    run("c++", "-std=c++17", *sources, *flags, "-o", tmp_path / "host")
    assert run(tmp_path / "host", package) == TOTALS


def test_the_libtorch_adapter_and_the_multipy_layer(prefix, package, tmp_path):
    build = build_project(
        HERE / "libtorch",
        tmp_path,
        *Libtorch(sys.executable).definitions(prefix),
        targets=["suite"],
    )
    assert "[  PASSED  ]" in run(build / "suite", PACKAGE=package)


def test_the_libtorch_example(prefix, package, tmp_path):
    source = ROOT / "examples/libtorch_host"
    build = build_project(source, tmp_path, *Libtorch(sys.executable).definitions(prefix))
    assert run(build / "libtorch_host", package) == TOTALS
