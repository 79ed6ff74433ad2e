pyplex_add_test(memory_test LABELS memory SOURCES release_test.cpp)
set_tests_properties(memory_test PROPERTIES ENVIRONMENT "GTEST_FILTER=-Full*")

add_test(NAME memory_full_test COMMAND memory_test "--gtest_filter=Full*")
set_tests_properties(memory_full_test PROPERTIES LABELS full TIMEOUT 1800)
