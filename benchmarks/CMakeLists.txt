# The programs that need libtorch or a cross compiler are built by benchmarks/setup.
add_custom_target(benchmark_workers)
foreach(name IN ITEMS pyplex_worker lease_worker)
  add_executable(${name} programs/${name}.cpp)
  pyplex_target(${name})
  target_link_libraries(${name} PRIVATE pyplex_tool_support)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                           "${PROJECT_BINARY_DIR}/benchmarks")
  add_dependencies(benchmark_workers ${name})
endforeach()
