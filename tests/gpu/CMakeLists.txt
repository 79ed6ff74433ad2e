pyplex_add_test(gpu_test LABELS gpu SOURCES gpu_test.cpp)
target_compile_definitions(gpu_test PRIVATE PYPLEX_TEST_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}"
                           PYPLEX_FAKE_RUNTIME="$<TARGET_FILE:fake_runtime>")
add_library(fake_runtime SHARED fake_runtime.c)
pyplex_target(fake_runtime)
set_target_properties(fake_runtime PROPERTIES OUTPUT_NAME cudart-fake)
add_dependencies(gpu_test fake_runtime)

add_library(fake_driver SHARED fake_driver.c)
pyplex_target(fake_driver)
set_target_properties(fake_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/fake_driver")
pyplex_add_test(driver_test LABELS gpu SOURCES driver_test.cpp LIBRARIES ${CMAKE_DL_LIBS})
target_compile_definitions(driver_test PRIVATE PYPLEX_FAKE_DRIVER="$<TARGET_FILE:fake_driver>")
add_dependencies(driver_test fake_driver)
