target_sources(pyplex PRIVATE dlopen_check.cpp manager_state.cpp replacer.cpp settings.cpp)
