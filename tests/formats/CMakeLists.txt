# Each kind of model, served as a user would. These run in the environment that scripts/test sets
# up with the package's extras, which also gives the libraries' own answers to compare with.
set(cache "$ENV{XDG_CACHE_HOME}")
if(NOT cache)
  set(cache "$ENV{HOME}/.cache")
endif()

function(pyplex_extras_test name folder selection)
  add_test(NAME ${name} COMMAND "${cache}/pyplex/python-extras/bin/python" -m pytest -q -m
                                "${selection}" "${PROJECT_SOURCE_DIR}/tests/${folder}")
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "PYPLEX_TEST_BUILD=${PROJECT_BINARY_DIR}"
                                          LABELS "${ARGN}" TIMEOUT 7200)
endfunction()

foreach(folder IN ITEMS formats wheel)
  pyplex_extras_test(${folder}.quick ${folder} "not full")
  pyplex_extras_test(${folder}.full ${folder} full full)
endforeach()
set_tests_properties(wheel.quick wheel.full PROPERTIES RESOURCE_LOCK wheel_build)
