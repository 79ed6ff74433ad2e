add_executable(crashing_host crashing_host.cpp)
target_link_libraries(crashing_host PRIVATE pyplex::pyplex)
add_library(faults MODULE faults.cpp)
target_link_libraries(faults PRIVATE Threads::Threads)
add_library(fake_cuda SHARED fake_cuda.c)
set_target_properties(fake_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
foreach(target IN ITEMS crashing_host faults fake_cuda)
  pyplex_target(${target})
  target_compile_options(${target} PRIVATE -O0 -g)
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}"
                                             LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
endforeach()
# Unwinding must go by the tables, as it has to in real libraries.
target_compile_options(faults PRIVATE -fomit-frame-pointer)

set(suites crash debugger doctor inspect)
# gdb finds private libraries by a chain that glibc has from 2.35, as it has this function.
include(CheckFunctionExists)
check_function_exists(_dl_find_object PYPLEX_GLIBC_HAS_DEBUG_CHAIN)
if(NOT PYPLEX_GLIBC_HAS_DEBUG_CHAIN)
  list(REMOVE_ITEM suites debugger)
endif()
foreach(name IN LISTS suites)
  add_test(NAME diagnostics.${name} COMMAND "${PYPLEX_DEFAULT_PYTHON}" -m pytest -q
                                            "${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py")
  set_tests_properties(
    diagnostics.${name} PROPERTIES ENVIRONMENT "PYPLEX_TEST_BUILD=${PROJECT_BINARY_DIR}"
                                   LABELS diagnostics TIMEOUT 600)
endforeach()
