target_sources(pyplex PRIVATE cuda.cpp cuda_captures.cpp engine.cpp engine_crash.cpp engine_life.cpp
                              host.cpp host_function.cpp host_refs.cpp marshal.cpp registrations.cpp
                              release_queue.cpp signal_stack.cpp stack_source.cpp thread_modes.cpp)
