# The implementation of pyplex/diagnostics.h.
target_sources(pyplex PRIVATE crash_reporter.cpp inspection.cpp native_stack.cpp python_stacks.cpp)

# Only this program links libdw, and it runs only after a crash.
add_executable(pyplex_crash_helper helper/${PYPLEX_ARCH}.cpp helper/crashed_process.cpp
                                   helper/main.cpp helper/unwinder.cpp)
pyplex_target(pyplex_crash_helper)
target_link_libraries(pyplex_crash_helper PRIVATE pyplex_deps::dw pyplex_deps::elf)
set_target_properties(
  pyplex_crash_helper PROPERTIES OUTPUT_NAME crash-helper
                                 RUNTIME_OUTPUT_DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/pyplex")
add_dependencies(pyplex pyplex_crash_helper)
