# Registers the cases of test_<file>.py that `selection` picks as docs.<name>. Further arguments are
# the test's labels.
function(pyplex_docs_test name file selection)
  add_test(NAME docs.${name} COMMAND "${PYPLEX_DEFAULT_PYTHON}" -B -m pytest -q -k "${selection}"
                                     "${CMAKE_CURRENT_SOURCE_DIR}/test_${file}.py")
  set_tests_properties(docs.${name} PROPERTIES ENVIRONMENT "PYPLEX_TEST_BUILD=${PROJECT_BINARY_DIR}"
                                               LABELS "${ARGN}" TIMEOUT 900)
endfunction()

pyplex_docs_test(links links test)
if(PYPLEX_BUILD_EXAMPLES AND PYPLEX_BUILD_TOOLS AND PYPLEX_BUILD_SERVER)
  set(runs_clients "commands_print and existing-clients")
  pyplex_docs_test(guide guide "not (${runs_clients})")
  if(PYPLEX_BUILD_GRPC)
    pyplex_docs_test(clients guide "${runs_clients}" full)
  endif()
endif()
