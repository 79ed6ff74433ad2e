pyplex_add_test(gpu_test LABELS gpu SOURCES gpu_test.cpp)
target_compile_definitions(gpu_test PRIVATE PYPLEX_TEST_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
