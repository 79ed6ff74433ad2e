target_sources(pyplex PRIVATE batch_queue.cpp batch_runs.cpp rows.cpp split_call.cpp)
