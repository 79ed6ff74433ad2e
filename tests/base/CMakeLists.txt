pyplex_add_test(base_test LABELS base SOURCES cgroup_test.cpp text_test.cpp threads_test.cpp
                LIBRARIES pyplex_base)
