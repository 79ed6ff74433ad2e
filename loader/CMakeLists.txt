if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(arch x86_64)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  set(arch aarch64)
else()
  message(FATAL_ERROR "pyplex runs on x86-64 and aarch64, not on ${CMAKE_SYSTEM_PROCESSOR}")
endif()
set(PYPLEX_ARCH ${arch} CACHE INTERNAL "The name of the target's files in loader/arch")

# The parsers stand alone, so that tests and fuzzers can call them.
add_library(
  pyplex_loader_parsers OBJECT
  arch/${arch}.cpp
  elf/dynamic_table.cpp
  elf/headers.cpp
  elf/layout.cpp
  elf/symbol_table.cpp
  errors.cpp
  ld_cache.cpp
  system.cpp)

add_library(
  pyplex_loader SHARED
  $<TARGET_OBJECTS:pyplex_loader_parsers>
  arch/${arch}.S
  debugger.cpp
  heap/heap.cpp
  heap/page_pool.cpp
  heap/segment.cpp
  host_library.cpp
  image.cpp
  load_batch.cpp
  loaded_object.cpp
  loader.cpp
  namespace_state.cpp
  object_index.cpp
  overrides/allocation.cpp
  overrides/broken_pipes.cpp
  overrides/dl.cpp
  overrides/environment.cpp
  overrides/exit_handlers.cpp
  overrides/mappings.cpp
  overrides/overrides.cpp
  overrides/process.cpp
  overrides/retention.cpp
  overrides/signal_masks.cpp
  overrides/signal_relay.cpp
  overrides/signals.cpp
  overrides/threads.cpp
  overrides/timers.cpp
  overrides/unwinding.cpp
  release.cpp
  relocation.cpp
  search_path.cpp
  symbol_lookup.cpp
  tenancy.cpp
  thunk.cpp
  tls/keys.cpp
  tls/module.cpp
  tls/static_block.cpp
  tls/static_variables.cpp
  tls/thread_state.cpp
  unwind_guard.cpp)
add_library(pyplex::loader ALIAS pyplex_loader)

pyplex_target(pyplex_loader_parsers)
pyplex_target(pyplex_loader)

target_compile_features(pyplex_loader PUBLIC cxx_std_17)
target_include_directories(pyplex_loader
                           PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>")
target_link_libraries(pyplex_loader PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# Loaded code points into the loader, so it stays even if the host closes it. It is bound at once,
# since some of it runs after vfork and inside TLS accesses.
target_link_options(pyplex_loader PRIVATE "LINKER:-z,nodelete" "LINKER:-z,now")
set_target_properties(pyplex_loader PROPERTIES EXPORT_NAME loader VERSION ${PROJECT_VERSION}
                                               SOVERSION ${PROJECT_VERSION_MAJOR})
