add_test(NAME examples COMMAND "${PYPLEX_DEFAULT_PYTHON}" -m pytest -q
                               "${CMAKE_CURRENT_SOURCE_DIR}/test_examples.py")
set_tests_properties(examples PROPERTIES ENVIRONMENT "PYPLEX_TEST_BUILD=${PROJECT_BINARY_DIR}"
                                         TIMEOUT 600)
