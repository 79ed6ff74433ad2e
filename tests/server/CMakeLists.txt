pyplex_add_test(server_test SOURCES out_of_memory_test.cpp LIBRARIES pyplex_server)

# The rest run in the environment that scripts/test sets up, which has tritonclient and no torch.
set(cache "$ENV{XDG_CACHE_HOME}")
if(NOT cache)
  set(cache "$ENV{HOME}/.cache")
endif()

# Registers one pytest run, so that its cases share their servers.
function(pyplex_server_test name selection)
  add_test(NAME server.${name} COMMAND "${cache}/pyplex/server-tools/bin/python" -B -m pytest -q -m
                                       "${selection}" "${CMAKE_CURRENT_SOURCE_DIR}")
  set(variables "PYPLEX_TEST_BUILD=${PROJECT_BINARY_DIR}" "PYPLEX_TEST_PYTHON=${PYPLEX_DEFAULT_PYTHON}"
                "PYPLEX_TEST_GRPC=$<BOOL:${PYPLEX_BUILD_GRPC}>")
  set_tests_properties(server.${name} PROPERTIES ENVIRONMENT "${variables}" LABELS "${ARGN}"
                                                 TIMEOUT 1800)
endfunction()

pyplex_server_test(quick "not full")
pyplex_server_test(full "full" full)
