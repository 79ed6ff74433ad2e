add_executable(benchmark_worker pyplex_worker.cpp)
pyplex_target(benchmark_worker)
target_link_libraries(benchmark_worker PRIVATE pyplex_tool_support)
set_target_properties(
  benchmark_worker PROPERTIES OUTPUT_NAME pyplex_worker
                              RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/benchmarks")
