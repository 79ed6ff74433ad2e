target_sources(pyplex PRIVATE batcher.cpp cancellation.cpp manager.cpp replicated_obj.cpp session.cpp)
