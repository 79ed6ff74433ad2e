# Cross-builds for aarch64 Linux:
#
#   cmake -B build-aarch64 --toolchain cmake/toolchains/aarch64-linux-gnu.cmake \
#         -DCMAKE_SYSROOT=/path/to/sysroot
#
# PYPLEX_CROSS_PREFIX is what the compilers' names start with, and may include their folder. The
# build runs no target program; set CMAKE_CROSSCOMPILING_EMULATOR only to run the tests.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)

set(PYPLEX_CROSS_PREFIX "aarch64-linux-gnu-" CACHE STRING "The start of the cross tools' names")
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES PYPLEX_CROSS_PREFIX)
set(CMAKE_C_COMPILER "${PYPLEX_CROSS_PREFIX}gcc")
set(CMAKE_CXX_COMPILER "${PYPLEX_CROSS_PREFIX}g++")

# Programs come from the build machine, and everything else from the sysroot alone.
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
if(CMAKE_SYSROOT)
  set(ENV{PKG_CONFIG_SYSROOT_DIR} "${CMAKE_SYSROOT}")
  set(ENV{PKG_CONFIG_PATH} "")
  set(ENV{PKG_CONFIG_LIBDIR} "")
  foreach(folder lib/aarch64-linux-gnu lib64 lib share)
    set(ENV{PKG_CONFIG_LIBDIR} "${CMAKE_SYSROOT}/usr/${folder}/pkgconfig:$ENV{PKG_CONFIG_LIBDIR}")
  endforeach()
endif()
