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
  link/ld_cache.cpp
  support/errors.cpp
  support/locks.cpp
  support/mapping.cpp)

add_library(
  pyplex_loader SHARED
  $<TARGET_OBJECTS:pyplex_loader_parsers>
  arch/${arch}.S
  crashes/containment.cpp
  crashes/origin.cpp
  crashes/shared_locks.cpp
  heap/heap.cpp
  heap/page_pool.cpp
  heap/segment.cpp
  libc/allocation.cpp
  libc/broken_pipes.cpp
  libc/dl.cpp
  libc/environment.cpp
  libc/exec.cpp
  libc/exit_handlers.cpp
  libc/faults.cpp
  libc/fork.cpp
  libc/overrides.cpp
  libc/process_state.cpp
  libc/signal_masks.cpp
  libc/signal_relay.cpp
  libc/signals.cpp
  libc/thread_exit.cpp
  libc/threads.cpp
  libc/timers.cpp
  libc/unwinding.cpp
  link/common_pages.cpp
  link/debugger.cpp
  link/host_library.cpp
  link/image.cpp
  link/link_map.cpp
  link/linker.cpp
  link/load_transaction.cpp
  link/loaded_object.cpp
  link/object_index.cpp
  link/relocation.cpp
  link/search_path.cpp
  link/symbol_lookup.cpp
  link/unwinder.cpp
  namespace.cpp
  support/thunk.cpp
  teardown/after_crash.cpp
  teardown/mappings.cpp
  teardown/retention.cpp
  teardown/sleepers.cpp
  teardown/teardown.cpp
  teardown/threads.cpp
  tls/keys.cpp
  tls/module.cpp
  tls/static_block.cpp
  tls/static_variables.cpp
  tls/thread_state.cpp
  tls/unwind_guard.cpp)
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
