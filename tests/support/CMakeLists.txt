# pyplex_add_test(<name> SOURCES <file>... [LIBRARIES <target>...] [LABELS <label>...])
#
# One GoogleTest program, as one ctest entry, so that its cases can share interpreters.
function(pyplex_add_test name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES;LABELS" ${ARGN})
  add_executable(${name} ${arg_SOURCES})
  pyplex_target(${name})
  # Optimising GoogleTest's macros takes most of a test's build time, and gains nothing.
  target_compile_options(${name} PRIVATE -O0)
  target_compile_definitions(${name} PRIVATE PYPLEX_TEST_PYTHON="${PYPLEX_DEFAULT_PYTHON}")
  target_link_libraries(${name} PRIVATE pyplex::pyplex GTest::gtest_main ${arg_LIBRARIES})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES LABELS "${arg_LABELS}" TIMEOUT 900)
endfunction()
