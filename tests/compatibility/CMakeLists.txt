add_executable(compatible_api api_data.cpp api_pool.cpp)
target_link_libraries(compatible_api PRIVATE pyplex::pyplex Threads::Threads)
add_executable(compatible_batching api_batching.cpp)
target_link_libraries(compatible_batching PRIVATE pyplex::pyplex Threads::Threads)
add_executable(compatible_operating api_operating.cpp)
target_link_libraries(compatible_operating PRIVATE pyplex::pyplex)
add_executable(compatible_under_load api_under_load.cpp)
target_link_libraries(compatible_under_load PRIVATE pyplex::pyplex Threads::Threads)
add_executable(compatible_models api_models.cpp)
target_link_libraries(compatible_models PRIVATE pyplex::pyplex)
add_executable(compatible_loader api_loader.cpp)
target_link_libraries(compatible_loader PRIVATE pyplex::loader)

# Not pyplex_target, which would let them include our internal headers.
foreach(target IN ITEMS compatible_api compatible_batching compatible_operating compatible_loader
                        compatible_models compatible_under_load)
  set_target_properties(${target} PROPERTIES CXX_STANDARD 17 RUNTIME_OUTPUT_DIRECTORY
                                                             "${CMAKE_CURRENT_BINARY_DIR}")
  target_compile_options(${target} PRIVATE -O0 -Wall -Wextra -Wpedantic
                                           "$<$<BOOL:${PYPLEX_WERROR}>:-Werror>")
endforeach()

add_test(NAME compatibility COMMAND "${PYPLEX_DEFAULT_PYTHON}" -B -m pytest -q
                                    "${CMAKE_CURRENT_SOURCE_DIR}")
set_tests_properties(compatibility PROPERTIES ENVIRONMENT "PYPLEX_TEST_BUILD=${PROJECT_BINARY_DIR}"
                                              TIMEOUT 900)
