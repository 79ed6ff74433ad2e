target_sources(pyplex PRIVATE movable.cpp package.cpp placement.cpp replica_set.cpp
                              shared_weights.cpp side_effects.cpp signature.cpp stream.cpp
                              warm_up.cpp warm_up_calls.cpp)
