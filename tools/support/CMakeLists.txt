# What the pyplex command and the benchmark share.
add_library(
  pyplex_tool_support STATIC
  closed_loop.cpp
  files.cpp
  latency_histogram.cpp
  npy_header.cpp
  npy_reader.cpp
  npy_writer.cpp
  threads.cpp)
pyplex_target(pyplex_tool_support)
target_link_libraries(
  pyplex_tool_support
  PUBLIC pyplex::pyplex Threads::Threads
  PRIVATE pyplex_deps::zip)
