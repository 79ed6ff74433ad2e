target_sources(pyplex PRIVATE pool.cpp scheduled_call.cpp scheduler.cpp thread_lease.cpp worker.cpp)
