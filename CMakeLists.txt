cmake_minimum_required(VERSION 3.20)
project(
  pyplex
  VERSION 0.1.0
  DESCRIPTION "Many isolated copies of stock CPython and PyTorch in one C++ process"
  LANGUAGES C CXX ASM)

if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(pyplex_top_level ON)
else()
  set(pyplex_top_level OFF)
endif()

option(PYPLEX_BUILD_RUNTIME "Build the runtime and the bridges, and not only the loader" ON)
option(PYPLEX_BUILD_TOOLS "Build the pyplex command" ${pyplex_top_level})
option(PYPLEX_BUILD_SERVER "Give the pyplex command its subcommand serve" ON)
option(PYPLEX_BUILD_EXAMPLES "Build the examples and the benchmarks" ${pyplex_top_level})
option(PYPLEX_BUILD_TESTS "Build the tests" ${pyplex_top_level})
option(PYPLEX_WERROR "Treat warnings as errors" OFF)
set(PYPLEX_PYTHONS "" CACHE STRING
    "Python executables to build a bridge for. The first is the default at run time")

include(cmake/Targets.cmake)
include(third_party/Dependencies.cmake)

add_subdirectory(loader)
if(PYPLEX_BUILD_RUNTIME)
  add_subdirectory(interpreter)
  add_subdirectory(runtime)
  add_subdirectory(compat)
  if(PYPLEX_BUILD_TOOLS OR PYPLEX_BUILD_EXAMPLES)
    add_subdirectory(tools/support)
  endif()
  if(PYPLEX_BUILD_TOOLS)
    if(PYPLEX_BUILD_SERVER)
      add_subdirectory(server)
    endif()
    add_subdirectory(tools)
  endif()
  if(PYPLEX_BUILD_EXAMPLES)
    add_subdirectory(examples)
    add_subdirectory(benchmarks)
  endif()
endif()
include(cmake/Install.cmake)
if(PYPLEX_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
