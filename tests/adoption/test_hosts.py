"""Hosts that are out of the ordinary, and the compilers that hosts use."""

import ctypes.util
import shutil
import sys
from pathlib import Path

import pytest
from outside import BUILD, HERE, ROOT, TOTALS, attempt, build_native, pkg_config, run

WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"]


@pytest.fixture(scope="module")
def hosts(prefix, tmp_path_factory):
    return build_native(prefix, tmp_path_factory.mktemp("hosts"), "all")


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_each_header_stands_alone_as_cxx17(prefix, compiler):
    headers = [path for path in prefix.glob("include/pyplex/*.h") if path.name != "torch.h"]
    assert {"pyplex.h", "loader.h"} < {path.name for path in headers}
    flags = ["-std=c++17", "-fsyntax-only", f"-I{prefix}/include", *WARNINGS]
    for header in headers:
        run(compiler, *flags, "-include", header, "-x", "c++", "/dev/null")


def test_clang_builds_hosts_with_pkg_config(prefix, package, hosts, tmp_path):
    for name, sources, argument, expected in [
        ("pyplex", ["host.cpp", "serve.cpp"], package, TOTALS),
        ("pyplex-loader", ["loader_host.cpp"], hosts / "libcounter.so", "1 2 1\n"),
    ]:
        flags = pkg_config(prefix, "--cflags", "--libs", name)
        run(
            "clang++", "-std=c++17", *sources, *flags, "-o", tmp_path / name, folder=HERE / "native"
        )
        assert run(tmp_path / name, argument) == expected


def test_the_adapter_asks_for_libtorch(prefix):
    command = ["c++", "-E", "-nostdinc", f"-I{prefix}/include", prefix / "include/pyplex/torch.h"]
    assert "needs libtorch's headers" in attempt(*command).stderr


@pytest.mark.parametrize("name", ["jemalloc", "tcmalloc_minimal"])
@pytest.mark.parametrize("way", ["linked", "preloaded"])
def test_another_allocator(prefix, package, hosts, tmp_path, name, way):
    library = ctypes.util.find_library(name)
    assert library, f"lib{name} is not installed: run scripts/test --full"
    everywhere = {"ALLOCATOR": name, "PYPLEX_PRIVATE_HEAP": "0"}
    if way == "preloaded":
        assert run(hosts / "host", package, LD_PRELOAD=library) == TOTALS
        assert run(hosts / "host", package, LD_PRELOAD=library, **everywhere) == TOTALS
        return
    objects = [next(hosts.rglob(f"{stem}.cpp.o")) for stem in ("host", "serve")]
    flags = [f"-l:{library}", *pkg_config(prefix, "--libs", "pyplex")]
    run("c++", *objects, "-Wl,--no-as-needed", *flags, "-o", tmp_path / "host")
    assert run(tmp_path / "host", package) == TOTALS
    assert run(tmp_path / "host", package, **everywhere) == TOTALS


@pytest.mark.parametrize("scope", ["local", "global"])
def test_a_c_host_opens_and_closes_a_plugin_twice(package, hosts, scope):
    assert run(hosts / "plugin_host", hosts / "libplugin.so", package, scope) == TOTALS * 2


def test_a_host_with_its_own_embedded_python(prefix, package, hosts, tmp_path):
    # The very libpython and torch that the interpreters use, in the host's global scope.
    base, version = Path(sys.base_prefix), f"python3.{sys.version_info.minor}"
    library = next(base.glob(f"lib/**/lib{version}.so"))
    flags = [f"-I{base}/include/{version}", library, f"-Wl,-rpath,{library.parent}"]
    flags += ["-Wl,--disable-new-dtags"]  # conda-forge's torch counts on the program's RPATH
    flags += [next(hosts.rglob("serve.cpp.o")), *pkg_config(prefix, "--libs", "pyplex")]
    run("c++", HERE / "native/python_host.cpp", *flags, "-o", tmp_path / "host")
    assert run(tmp_path / "host", sys.executable, package) == f"3\n{TOTALS}6\n"


def test_stock_python_with_torch_as_the_host(package, hosts):
    # Its executable exports all of Python's symbols, and it opens the plugin with dlopen.
    code = (
        "import ctypes, os, sys, torch\n"
        "before = torch.get_num_threads()\n"
        "assert ctypes.CDLL(sys.argv[1]).servePackage(os.fsencode(sys.argv[2])) == 0\n"
        "assert torch.get_num_threads() == before and torch.ones(64, 64).sum() == 4096\n"
    )
    assert run(sys.executable, "-c", code, hosts / "libplugin.so", package) == TOTALS


def test_with_no_checkout_and_no_writable_folder(package, hosts, tmp_path):
    script = shutil.copy(HERE / "read_only.sh", tmp_path)
    command = ["unshare", "--map-root-user", "--mount", "sh", script, BUILD, ROOT]
    assert run(*command, hosts / "host", package) == TOTALS
