# Registers test_<name>.py as docs.<name>.
function(pyplex_docs_test name)
  add_test(NAME docs.${name} COMMAND "${PYPLEX_DEFAULT_PYTHON}" -B -m pytest -q
                                     "${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py")
  set_tests_properties(docs.${name} PROPERTIES ENVIRONMENT "PYPLEX_TEST_BUILD=${PROJECT_BINARY_DIR}"
                                               TIMEOUT 900)
endfunction()

pyplex_docs_test(links)
if(PYPLEX_BUILD_EXAMPLES AND PYPLEX_BUILD_TOOLS AND PYPLEX_BUILD_SERVER)
  pyplex_docs_test(guide)
endif()
