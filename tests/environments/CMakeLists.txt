add_executable(start_many start_many.cpp)
pyplex_target(start_many)
target_link_libraries(start_many PRIVATE pyplex::pyplex pyplex_base)

pyplex_add_test(free_threaded_test LABELS full SOURCES free_threaded_test.cpp)

# Registers the cases of test_<file>.py that the pytest expression `selection` matches.
function(pyplex_environment_test name file selection)
  add_test(NAME environments.${name}
           COMMAND "${PYPLEX_DEFAULT_PYTHON}" -m pytest -q -k "${selection}"
                   "${CMAKE_CURRENT_SOURCE_DIR}/test_${file}.py")
  set(variables "PYPLEX_TEST_BUILD=${PROJECT_BINARY_DIR}"
                "PYPLEX_TEST_DEFAULT_PYTHON=${PYPLEX_DEFAULT_PYTHON}")
  set_tests_properties(environments.${name} PROPERTIES ENVIRONMENT "${variables}" LABELS "${ARGN}"
                                                       TIMEOUT 3600)
endfunction()

pyplex_environment_test(default matrix "default")
pyplex_environment_test(process process "")
pyplex_environment_test(scale scale "not slow")

pyplex_environment_test(matrix matrix "not default" full)
pyplex_environment_test(libraries libraries "" full)
pyplex_environment_test(upstream_suites upstream_suites "" full)
pyplex_environment_test(big_scale scale "slow" full)
# It takes most of the machine's memory.
set_tests_properties(environments.big_scale PROPERTIES RUN_SERIAL ON)
