# The defaults when pip builds pyplex, through scikit-build-core. Any -D overrides them.

set(PYPLEX_BUILD_EXAMPLES OFF CACHE BOOL "")
set(PYPLEX_BUILD_TESTS OFF CACHE BOOL "")
set(PYPLEX_PYTHONS "${Python_EXECUTABLE}" CACHE STRING "")
# The command names its own environment as it starts. This is for a host that links the library.
set(PYPLEX_DEFAULT_PYTHON python3 CACHE STRING "")
set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "")

# A wheel cannot hold a symbolic link, so each library has one name.
set(CMAKE_PLATFORM_NO_VERSIONED_SONAME ON)

# pip installs pybind11 for the build alone, where only its own Python finds it.
if(NOT PYPLEX_PYBIND11_INCLUDE_DIR)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import pybind11; print(pybind11.get_include())"
    OUTPUT_VARIABLE PYPLEX_PYBIND11_INCLUDE_DIR OUTPUT_STRIP_TRAILING_WHITESPACE
    COMMAND_ERROR_IS_FATAL ANY)
endif()
