pyplex_add_test(robustness_host_test LABELS robustness
                SOURCES children_test.cpp destruction_test.cpp guest_test.cpp)

# Hosts that end in different ways.
add_executable(ending_host ending_host.cpp)
add_library(ending_plugin MODULE ending_plugin.cpp)
foreach(target IN ITEMS ending_host ending_plugin)
  pyplex_target(${target})
  target_compile_options(${target} PRIVATE -O0)
  target_link_libraries(${target} PRIVATE pyplex::pyplex ${CMAKE_DL_LIBS})
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}"
                                             LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
endforeach()
set(pytest "${PYPLEX_DEFAULT_PYTHON}" -m pytest -q "${CMAKE_CURRENT_SOURCE_DIR}/test_endings.py")
add_test(NAME robustness.endings COMMAND ${pytest} -k "not slow")
add_test(NAME robustness.endings_slow COMMAND ${pytest} -k slow)
set_tests_properties(robustness.endings robustness.endings_slow
                     PROPERTIES ENVIRONMENT "PYPLEX_TEST_BUILD=${PROJECT_BINARY_DIR}" TIMEOUT 1800)

# The program replaces operator new and some of glibc's functions, so its cases have it to themselves.
pyplex_add_test(robustness_faults_test LABELS robustness LIBRARIES packages_support pyplex::loader
                ${CMAKE_DL_LIBS} SOURCES faults_test.cpp injection.cpp)
set_target_properties(robustness_faults_test PROPERTIES ENABLE_EXPORTS ON)
add_test(NAME robustness_every_fault COMMAND robustness_faults_test --gtest_filter=*Sweep*:*Memory)
set_tests_properties(robustness_every_fault PROPERTIES ENVIRONMENT PYPLEX_TEST_EVERY_FAULT=1
                                                       TIMEOUT 1800)
set_tests_properties(robustness_faults_test robustness_every_fault
                     PROPERTIES FIXTURES_REQUIRED models)

set_tests_properties(robustness.endings PROPERTIES LABELS robustness)
set_tests_properties(robustness.endings_slow robustness_every_fault PROPERTIES LABELS "robustness;full")

add_library(crashes MODULE crashes.c)
pyplex_target(crashes)
target_compile_options(crashes PRIVATE -O0 -fopenmp)
target_link_options(crashes PRIVATE -fopenmp)
set_target_properties(crashes PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
pyplex_add_test(crashes_test SOURCES crashes_test.cpp)
target_compile_definitions(crashes_test PRIVATE PYPLEX_TEST_CRASHES="$<TARGET_FILE:crashes>")
add_dependencies(crashes_test crashes)
set_tests_properties(crashes_test PROPERTIES ENVIRONMENT "GTEST_FILTER=-Full*")
add_test(NAME crashes_full_test COMMAND crashes_test "--gtest_filter=Full*")
set_tests_properties(crashes_full_test PROPERTIES LABELS full TIMEOUT 1800)
