set(models "${CMAKE_CURRENT_BINARY_DIR}/models")
set(make_models "${CMAKE_CURRENT_SOURCE_DIR}/make_models.py")

add_library(packages_support STATIC support.cpp serving.cpp)
pyplex_target(packages_support)
target_compile_options(packages_support PRIVATE -O0)
target_compile_definitions(packages_support PRIVATE PYPLEX_TEST_MODELS="${models}")
target_link_libraries(packages_support PUBLIC pyplex::pyplex GTest::gtest PRIVATE pyplex_deps::zstd)

# Stock Python writes the models when the tests run, each set into its own folder.
add_test(NAME packages_make_all COMMAND "${PYPLEX_DEFAULT_PYTHON}" "${make_models}" all
                                        "${models}/all")
set_tests_properties(packages_make_all PROPERTIES FIXTURES_SETUP models)

pyplex_add_test(archive_test SOURCES archive_test.cpp memory_file_test.cpp
                LIBRARIES packages_support pyplex_archive)
pyplex_add_test(packages_test SOURCES movable_test.cpp package_test.cpp script_test.cpp
                sharing_test.cpp LIBRARIES packages_support)
pyplex_add_test(bloat_test SOURCES bloat_test.cpp LIBRARIES packages_support LABELS full)
set_tests_properties(archive_test packages_test bloat_test PROPERTIES FIXTURES_REQUIRED models)

# scripts/test --full names the other two Pythons in the environment.
foreach(age oldest newest)
  string(TOUPPER "PYPLEX_TEST_${age}_PYTHON" variable)
  add_test(NAME packages_make_${age}
           COMMAND sh -c "exec \"\${${variable}:?run scripts/test --full}\" \"$@\"" sh
                   "${make_models}" portable "${models}/${age}")
endforeach()
add_test(NAME packages_make_huge COMMAND "${PYPLEX_DEFAULT_PYTHON}" "${make_models}" huge
                                         "${models}/huge")
add_test(NAME packages_remove_huge COMMAND "${CMAKE_COMMAND}" -E rm -rf "${models}/huge")
set_tests_properties(packages_make_oldest packages_make_newest packages_make_huge
                     PROPERTIES FIXTURES_SETUP more_models LABELS full)
set_tests_properties(packages_remove_huge PROPERTIES FIXTURES_CLEANUP more_models LABELS full)

pyplex_add_test(packages_full_test SOURCES full_test.cpp LIBRARIES packages_support LABELS full)
set_tests_properties(packages_full_test PROPERTIES FIXTURES_REQUIRED "models;more_models")
