add_executable(tool_support_tests closed_loop_test.cpp)
pyplex_target(tool_support_tests)
target_link_libraries(tool_support_tests PRIVATE pyplex_tool_support GTest::gtest_main)
add_test(NAME tools.support COMMAND tool_support_tests)

# Registers test_<name>.py. Further arguments are the test's labels.
function(pyplex_tool_test name)
  add_test(NAME tools.${name} COMMAND "${PYPLEX_DEFAULT_PYTHON}" -m pytest -q
                                      "${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py")
  set_tests_properties(
    tools.${name} PROPERTIES ENVIRONMENT "PYPLEX_TEST_BUILD=${PROJECT_BINARY_DIR}" LABELS "${ARGN}"
                             TIMEOUT 600)
endfunction()

foreach(name IN ITEMS arguments layers models prompt python scripts)
  pyplex_tool_test(${name})
endforeach()
if(PYPLEX_BUILD_EXAMPLES)
  pyplex_tool_test(resnet_example)
  pyplex_tool_test(benchmark full)
endif()
