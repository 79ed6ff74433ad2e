# scripts/aarch64 runs the tests in this folder, with pytest. These are the hosts that they use.

add_executable(serve_model EXCLUDE_FROM_ALL serve_model.cpp)
pyplex_target(serve_model)
target_link_libraries(serve_model PRIVATE pyplex::pyplex ${CMAKE_DL_LIBS})

add_executable(load_copies EXCLUDE_FROM_ALL load_copies.cpp)
pyplex_target(load_copies)
target_link_libraries(load_copies PRIVATE pyplex::loader)
