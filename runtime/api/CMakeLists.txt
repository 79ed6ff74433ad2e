target_sources(pyplex PRIVATE batcher.cpp manager.cpp replicated_obj.cpp session.cpp)
