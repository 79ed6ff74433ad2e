# A project of its own, built against an installed pyplex and any libtorch:
#
#   cmake -B build -DCMAKE_PREFIX_PATH="/path/to/pyplex;/path/to/libtorch"
#   cmake --build build

cmake_minimum_required(VERSION 3.20)
project(libtorch_host C CXX)

find_package(Torch REQUIRED)
find_package(pyplex REQUIRED COMPONENTS torch)

add_executable(libtorch_host main.cpp)
target_link_libraries(libtorch_host PRIVATE pyplex::torch)
