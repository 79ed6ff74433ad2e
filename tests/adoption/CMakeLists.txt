# These install pyplex, move the tree, and build the projects in this folder against it.

if(CMAKE_CROSSCOMPILING)
  return()
endif()

function(pyplex_adoption_test name)
  add_test(NAME adoption.${name} COMMAND "${PYPLEX_DEFAULT_PYTHON}" -B -m pytest -q
                                         "${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py")
  set_tests_properties(
    adoption.${name} PROPERTIES ENVIRONMENT "PYPLEX_TEST_BUILD=${PROJECT_BINARY_DIR}"
                                LABELS "${ARGN}" TIMEOUT 3600 RESOURCE_LOCK install_manifest)
endfunction()

foreach(name IN ITEMS distribution hosts install libtorch_versions)
  pyplex_adoption_test(${name} full)
endforeach()
