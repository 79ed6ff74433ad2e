# scripts/aarch64 runs the tests in this folder, with pytest. This is the host that they use.

add_executable(serve_model EXCLUDE_FROM_ALL serve_model.cpp)
pyplex_target(serve_model)
target_link_libraries(serve_model PRIVATE pyplex::pyplex ${CMAKE_DL_LIBS})
