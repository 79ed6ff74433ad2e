# One libFuzzer program for each thing that we parse. scripts/fuzz builds and runs them.

set(fuzzers archive config elf ld_cache linking npy request generate)
if(PYPLEX_BUILD_GRPC)
  list(APPEND fuzzers grpc)
endif()

# Any other build only tells clang-tidy how to compile them.
if(NOT PYPLEX_SANITIZE MATCHES fuzzer-no-link)
  list(TRANSFORM fuzzers APPEND .cpp)
  add_library(pyplex_fuzzers OBJECT EXCLUDE_FROM_ALL fuzz.cpp ${fuzzers})
  pyplex_target(pyplex_fuzzers)
  set_target_properties(pyplex_fuzzers PROPERTIES UNITY_BUILD OFF)
  target_link_libraries(pyplex_fuzzers PRIVATE pyplex::pyplex pyplex::loader)
  return()
endif()

# The server's and the tools' libraries link all of libpyplex, and so need a bridge. Their parsers
# need only its values, so those parts are compiled again here.
function(parts name)
  list(TRANSFORM ARGN PREPEND "${PROJECT_SOURCE_DIR}/")
  add_library(${name} STATIC ${ARGN})
  pyplex_target(${name})
  target_include_directories(${name} PUBLIC "${PROJECT_SOURCE_DIR}/runtime/include")
endfunction()

parts(fuzzed_values runtime/values/dtype.cpp runtime/values/errors.cpp runtime/values/tensor.cpp
      runtime/values/tensor_layout.cpp runtime/values/value.cpp)
target_link_libraries(fuzzed_values PRIVATE pyplex_base pyplex_deps::dlpack)

parts(fuzzed_npy tools/support/files.cpp tools/support/npy_header.cpp tools/support/npy_reader.cpp
      tools/support/npy_writer.cpp)
target_link_libraries(fuzzed_npy PUBLIC fuzzed_values PRIVATE pyplex_deps::zip)

include("${PROJECT_SOURCE_DIR}/third_party/Server.cmake")
get_target_property(sources pyplex_protocol SOURCES)
get_target_property(libraries pyplex_protocol LINK_LIBRARIES)
list(TRANSFORM sources PREPEND server/)
list(REMOVE_ITEM libraries pyplex::pyplex)
parts(fuzzed_protocol ${sources})
target_link_libraries(fuzzed_protocol PUBLIC fuzzed_values PRIVATE ${libraries})

# The loader's library exports none of its parts.
get_target_property(sources pyplex_loader SOURCES)
list(FILTER sources EXCLUDE REGEX TARGET_OBJECTS)
list(TRANSFORM sources PREPEND loader/)
parts(fuzzed_loader ${sources})
target_include_directories(fuzzed_loader PUBLIC "${PROJECT_SOURCE_DIR}/loader/include")
target_link_libraries(fuzzed_loader PRIVATE pyplex_loader_parsers ${CMAKE_DL_LIBS})

set(archive_parser pyplex_archive)
set(config_parser fuzzed_protocol)
set(elf_parser pyplex_loader_parsers)
set(ld_cache_parser pyplex_loader_parsers)
set(linking_parser fuzzed_loader)
set(npy_parser fuzzed_npy)
set(request_parser fuzzed_protocol)
set(generate_parser fuzzed_protocol)
set(grpc_parser fuzzed_protocol)
foreach(name IN LISTS fuzzers)
  add_executable(fuzz_${name} fuzz.cpp ${name}.cpp)
  pyplex_target(fuzz_${name})
  target_link_libraries(fuzz_${name} PRIVATE ${${name}_parser})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endforeach()
