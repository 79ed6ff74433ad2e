include(Fixtures.cmake)

# A C program that loads the loader with dlopen, through a plug-in.
add_executable(pyplex_loader_plugin_host plugin_host.c)
add_library(pyplex_loader_plugin MODULE plugin.cpp)
target_link_libraries(pyplex_loader_plugin_host PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(pyplex_loader_plugin PRIVATE pyplex::loader)

add_executable(
  pyplex_loader_test
  differential_test.cpp
  failure_test.cpp
  heap_test.cpp
  namespace_test.cpp
  parser_test.cpp
  process_test.cpp
  release_test.cpp
  support.cpp
  tls_test.cpp)
if(PYPLEX_ARCH STREQUAL "aarch64")
  target_sources(pyplex_loader_test PRIVATE aarch64_test.cpp)
endif()
target_link_libraries(pyplex_loader_test PRIVATE pyplex::loader pyplex_loader_parsers
                                                 GTest::gtest_main Threads::Threads ${CMAKE_DL_LIBS})
list(JOIN variants " " variant_words)
set_source_files_properties(
  support.cpp PROPERTIES COMPILE_DEFINITIONS
                         "PYPLEX_FIXTURES=\"${fixture_root}\";PYPLEX_VARIANTS=\"${variant_words}\"")

foreach(target pyplex_loader_plugin_host pyplex_loader_plugin pyplex_loader_test)
  pyplex_target(${target})
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}"
                                             LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
endforeach()
# The tests' time goes on compiling them, not on running them.
target_compile_options(pyplex_loader_test PRIVATE -O0)
add_dependencies(pyplex_loader_test pyplex_loader_fixtures pyplex_loader_plugin_host
                 pyplex_loader_plugin)

set(plugin_arguments $<TARGET_FILE:pyplex_loader_plugin>
                     "${fixture_root}/plain_${dialect_default}/libstatic_tls.so")
add_test(NAME loader COMMAND pyplex_loader_test)
add_test(NAME loader_in_plugin COMMAND pyplex_loader_plugin_host ${plugin_arguments})
add_test(NAME loader_trace COMMAND pyplex_loader_plugin_host ${plugin_arguments})
set_tests_properties(loader loader_in_plugin loader_trace PROPERTIES LABELS loader TIMEOUT 300)
set_tests_properties(
  loader_trace PROPERTIES ENVIRONMENT PYPLEX_DEBUG=libs PASS_REGULAR_EXPRESSION
                          "searching for libshared.so.*\\(RUNPATH\\).*mapped .*initialising ")

# gdb follows the chain of namespaces from version 13, and glibc has it from 2.35.
find_program(PYPLEX_GDB gdb)
if(PYPLEX_GDB AND NOT CMAKE_CROSSCOMPILING)
  execute_process(COMMAND "${PYPLEX_GDB}" --version OUTPUT_VARIABLE gdb_version)
  string(REGEX MATCH " ([0-9]+)\\.[0-9][^ ]*\n" gdb_version "${gdb_version}")
  include(CheckSymbolExists)
  set(gdb_major "${CMAKE_MATCH_1}")
  set(CMAKE_REQUIRED_DEFINITIONS -D_GNU_SOURCE)
  check_symbol_exists(_dl_find_object dlfcn.h PYPLEX_GLIBC_2_35)
  if(gdb_major GREATER_EQUAL 13 AND PYPLEX_GLIBC_2_35)
    add_test(NAME loader_in_gdb
             COMMAND "${PYPLEX_GDB}" -batch -nx -ex "set breakpoint pending on" -ex "break advance"
                     -ex run -ex backtrace --args $<TARGET_FILE:pyplex_loader_plugin_host>
                     ${plugin_arguments})
    set_tests_properties(loader_in_gdb PROPERTIES LABELS "loader;full" TIMEOUT 120
                         PASS_REGULAR_EXPRESSION "#0 [^\n]* in advance [^\n]*libstatic_tls.so")
  endif()
endif()
