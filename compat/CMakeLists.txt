# multipy's C++ interface, as headers over the public API. See docs/reference/multipy.md.

add_library(pyplex_multipy INTERFACE)
add_library(pyplex::multipy ALIAS pyplex_multipy)
target_include_directories(pyplex_multipy
                           INTERFACE "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>")
target_link_libraries(pyplex_multipy INTERFACE pyplex_torch)
set_target_properties(pyplex_multipy PROPERTIES EXPORT_NAME multipy)
