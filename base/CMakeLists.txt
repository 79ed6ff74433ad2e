# Plumbing that every layer may use. It is private, and needs only libc and libstdc++.
add_library(
  pyplex_base STATIC
  cgroup.cpp
  cpus.cpp
  folders.cpp
  fork_guard.cpp
  kernel_files.cpp
  model_paths.cpp
  parallel_for.cpp
  real_path.cpp
  resource_limits.cpp
  task_queue.cpp
  text.cpp
  thread.cpp
  timer.cpp)
pyplex_target(pyplex_base)
target_link_libraries(pyplex_base PUBLIC Threads::Threads)
