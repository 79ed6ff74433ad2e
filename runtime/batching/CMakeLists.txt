target_sources(pyplex PRIVATE batch_queue.cpp rows.cpp)
