target_sources(pyplex PRIVATE cancellation.cpp expiry.cpp model_gate.cpp pool.cpp scheduled_call.cpp
                              scheduler.cpp thread_lease.cpp wait_queue.cpp worker.cpp)
