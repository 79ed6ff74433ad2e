"""The aarch64 loader runs on glibc 2.28, as on an A64FX with RHEL 8.

Its programs name the dynamic linker of conda-forge's sysroot, so they really run on that glibc.
"""

from machines import CACHE, ROOT, SYSROOT, Command, Cpu, output_of
from suites import check_suite

TOOLCHAIN = CACHE / "oldest-glibc"
OLD_SYSROOT = TOOLCHAIN / "aarch64-conda-linux-gnu/sysroot"
GLIBC = OLD_SYSROOT / "lib64"
FOLDER = ROOT / "build-oldest-glibc"


def cross_build(source, folder, **options):
    options |= {
        "CMAKE_TOOLCHAIN_FILE": ROOT / "cmake/toolchains/aarch64-linux-gnu.cmake",
        "PYPLEX_CROSS_PREFIX": TOOLCHAIN / "bin/aarch64-conda-linux-gnu-",
        "CMAKE_SYSROOT": OLD_SYSROOT,
        "CMAKE_CXX_FLAGS_RELEASE": "-O0",
    }
    definitions = [f"-D{name}={value}" for name, value in options.items()]
    output_of("cmake", "-S", source, "-B", folder, "-G", "Ninja", *definitions)
    output_of("cmake", "--build", folder)


def test_the_loader(monkeypatch):
    # Debian's build of GoogleTest needs a newer glibc.
    cross_build(SYSROOT / "usr/src/googletest", FOLDER / "googletest", BUILD_GMOCK="OFF")
    output_of("cmake", "--install", FOLDER / "googletest", "--prefix", FOLDER / "prefix")
    cross_build(
        ROOT,
        FOLDER / "pyplex",
        PYPLEX_BUILD_RUNTIME="OFF",
        PYPLEX_FIXTURE_CLANG="OFF",
        GTest_DIR=next(FOLDER.glob("prefix/lib*/cmake/GTest")),
        CMAKE_EXE_LINKER_FLAGS=f"-Wl,--dynamic-linker={GLIBC}/ld-linux-aarch64.so.1",
    )
    gcc_libraries = next(TOOLCHAIN.glob("lib/gcc/aarch64-*/*/libgcc_s.so.1")).parent
    monkeypatch.setenv("QEMU_SET_ENV", f"LD_LIBRARY_PATH={GLIBC}:{gcc_libraries}")
    machine = Cpu("a64fx")
    suite = FOLDER / "pyplex/tests/loader/pyplex_loader_test"
    listing = machine.run(Command([GLIBC / "ld-linux-aarch64.so.1", "--list", suite])).check()
    assert f"libc.so.6 => {GLIBC}/libc.so.6" in listing
    check_suite(machine, "loader", FOLDER / "pyplex")
