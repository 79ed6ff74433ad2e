"""The other ways to get pyplex: CPack's packages, and FetchContent."""

import shutil

import pytest
from outside import (
    BUILD,
    HERE,
    TOTALS,
    attempt,
    build_native,
    build_project,
    commit_working_tree,
    configure_command,
    pkg_config,
    run,
    setting,
)


def pack(generator, folder, pattern):
    run("cpack", "-G", generator, "-B", folder, folder=BUILD)
    (file,) = folder.glob(pattern)
    return file


def check_serves(prefix, package, work):
    assert run(build_native(prefix, work, "host") / "host", package) == TOTALS
    assert run(prefix / "bin/pyplex", "python", "-c", "print(6 * 7)") == "42\n"


def test_the_tarball(package, tmp_path):
    tarball = pack("TGZ", tmp_path / "packed", "*.tar.gz")
    run("tar", "-xf", tarball, folder=tmp_path)
    shutil.rmtree(tmp_path / "packed")
    check_serves(tmp_path / tarball.name.removesuffix(".tar.gz"), package, tmp_path)


def test_the_debian_package(package, tmp_path):
    deb = pack("DEB", tmp_path / "packed", "*.deb")
    assert run("dpkg-deb", "--field", deb, "Architecture") == run("dpkg", "--print-architecture")
    depends = run("dpkg-deb", "--field", deb, "Depends")
    assert "libzip" in depends and "libelf" in depends
    assert "python" not in depends and "pyplex" not in depends
    run("dpkg-deb", "--extract", deb, tmp_path / "root")
    shutil.rmtree(tmp_path / "packed")
    check_serves(tmp_path / "root/usr", package, tmp_path)


@pytest.fixture(scope="module")
def fetched(tmp_path_factory):
    """The build of a project that fetches pyplex, with the old ABI that older libtorch needs."""
    work = tmp_path_factory.mktemp("fetched")
    return build_project(
        HERE / "native",
        work,
        f"-DPYPLEX_URL=file://{commit_working_tree(work)}",
        f"-DPYPLEX_PYTHONS={setting('PYPLEX_DEFAULT_PYTHON')}",
        f"-DPYPLEX_PYBIND11_INCLUDE_DIR={setting('PYPLEX_PYBIND11_INCLUDE_DIR')}",
        "-DCMAKE_CXX_FLAGS=-D_GLIBCXX_USE_CXX11_ABI=0",
    )


@pytest.fixture(scope="module")
def installed_host(fetched):
    run("cmake", "--install", fetched, "--prefix", fetched.with_name("first"))
    return fetched.with_name("first").rename(fetched.with_name("moved"))


def test_fetch_content(fetched, package):
    assert run(fetched / "host", package) == TOTALS
    assert "CMAKE_BUILD_TYPE:STRING=\n" in (fetched / "CMakeCache.txt").read_text()
    assert not (fetched / "CPackConfig.cmake").exists()


def test_a_project_that_fetched_pyplex_installs_it_too(installed_host, package):
    assert run(installed_host / "bin/host", package) == TOTALS


def test_an_install_passes_its_abi_on(installed_host, package, tmp_path):
    assert "-D_GLIBCXX_USE_CXX11_ABI=0" in pkg_config(installed_host, "--cflags", "pyplex")
    assert run(build_native(installed_host, tmp_path, "host") / "host", package) == TOTALS


def test_a_libtorch_with_the_other_abi_is_refused(prefix, tmp_path):
    (tmp_path / "TorchConfig.cmake").write_text(
        "add_library(torch INTERFACE IMPORTED)\nset(TORCH_CXX_FLAGS -D_GLIBCXX_USE_CXX11_ABI=0)\n"
    )
    definitions = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DTorch_DIR={tmp_path}", "-DCOMPONENTS=torch"]
    done = attempt(*configure_command(HERE / "native", tmp_path, *definitions))
    assert done.returncode != 0
    assert "-DCMAKE_CXX_FLAGS=-D_GLIBCXX_USE_CXX11_ABI=0" in done.stderr
