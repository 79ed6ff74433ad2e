target_sources(pyplex PRIVATE manager.cpp replicated_obj.cpp session.cpp)
