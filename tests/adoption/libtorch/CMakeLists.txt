# A user's project that links libtorch.

cmake_minimum_required(VERSION 3.20)
project(libtorch_hosts C CXX)

# pyplex's headers are checked for warnings too.
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON)
find_package(pyplex REQUIRED COMPONENTS multipy)
find_package(GTest REQUIRED)
get_target_property(torch_headers torch INTERFACE_INCLUDE_DIRECTORIES)
include_directories(SYSTEM ${torch_headers} ${CAFFE2_INCLUDE_DIRS})
add_compile_options(-Wall -Wextra -Werror)

# As one translation unit, since reading libtorch's headers takes most of the time.
add_executable(suite adapter_test.cpp multipy_test.cpp)
set_target_properties(suite PROPERTIES UNITY_BUILD ON)
target_link_libraries(suite PRIVATE pyplex::multipy GTest::gtest_main)

add_library(operators SHARED operators.cpp)
target_compile_features(operators PRIVATE cxx_std_20)
target_link_libraries(operators PRIVATE torch)
add_executable(operator_host operator_host.cpp)
target_link_libraries(operator_host PRIVATE pyplex::multipy operators)
