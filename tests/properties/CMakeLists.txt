# Seeded property tests. random.h says how to set the seed.

pyplex_add_test(value_properties SOURCES value_test.cpp LABELS runtime)

# This does not link libpyplex, so that a build under ThreadSanitizer is quick.
add_executable(pool_properties pool_test.cpp "${PROJECT_SOURCE_DIR}/runtime/scheduler/pool.cpp" "${PROJECT_SOURCE_DIR}/runtime/scheduler/wait_queue.cpp")
pyplex_target(pool_properties)
target_compile_options(pool_properties PRIVATE -O0)
target_include_directories(pool_properties PRIVATE "${PROJECT_SOURCE_DIR}/runtime/include")
target_link_libraries(pool_properties PRIVATE GTest::gtest_main Threads::Threads)
set_target_properties(pool_properties PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                 "${CMAKE_CURRENT_BINARY_DIR}")
add_test(NAME pool_properties COMMAND pool_properties)
set_tests_properties(pool_properties PROPERTIES LABELS runtime TIMEOUT 900)
