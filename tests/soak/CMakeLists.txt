add_executable(soak_host soak_host.cpp)
pyplex_target(soak_host)
target_compile_options(soak_host PRIVATE -O0)
target_link_libraries(soak_host PRIVATE pyplex::pyplex Threads::Threads)

add_executable(growth_host growth_host.cpp)
pyplex_target(growth_host)
target_compile_options(growth_host PRIVATE -O0)
target_link_libraries(growth_host PRIVATE pyplex::pyplex Threads::Threads)

# Registers test_<name>.py. Further arguments are the test's labels.
function(pyplex_soak_test name)
  add_test(NAME soak.${name} COMMAND "${PYPLEX_DEFAULT_PYTHON}" -B -m pytest -q -s
                                     "${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py")
  # They find hangs by themselves, and the soak may be asked to run for any time.
  set_tests_properties(
    soak.${name} PROPERTIES ENVIRONMENT "PYPLEX_TEST_BUILD=${PROJECT_BINARY_DIR}" LABELS "${ARGN}"
                            TIMEOUT 1000000)
endfunction()

pyplex_soak_test(soak full soak)
pyplex_soak_test(growth full)
# ctest starts the costliest first, and the soak is mostly pauses in which others can run.
set_tests_properties(soak.soak PROPERTIES COST 10000)
