# A user's project. It takes pyplex from an installed tree, or from the git URL in PYPLEX_URL.

cmake_minimum_required(VERSION 3.20)
project(native_hosts C CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

if(PYPLEX_URL)
  include(FetchContent)
  FetchContent_Declare(pyplex GIT_REPOSITORY "${PYPLEX_URL}" GIT_TAG main)
  FetchContent_MakeAvailable(pyplex)
else()
  find_package(pyplex 0.1 REQUIRED COMPONENTS ${COMPONENTS})
endif()
foreach(name IN ITEMS pyplex torch multipy loader)
  if(NOT TARGET pyplex::${name})
    message(FATAL_ERROR "there is no target pyplex::${name}")
  endif()
endforeach()

add_library(serve OBJECT serve.cpp)
target_link_libraries(serve PUBLIC pyplex::pyplex)

add_executable(host host.cpp)
target_link_libraries(host PRIVATE serve)
include(GNUInstallDirs)
set_target_properties(host PROPERTIES INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
install(TARGETS host)

add_library(plugin MODULE)
target_link_libraries(plugin PRIVATE serve)
add_executable(plugin_host plugin_host.c)
target_link_libraries(plugin_host PRIVATE ${CMAKE_DL_LIBS} pthread)

add_library(counter MODULE counter.c)
add_executable(loader_host loader_host.cpp)
target_link_libraries(loader_host PRIVATE pyplex::loader)
add_dependencies(loader_host counter)
